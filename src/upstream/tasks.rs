//! Task ids. Agents get each sealed with its provider and key, so that later requests find their way back.

use super::link::Link;
use crate::call::seal::TaskId;
use crate::wire::{Object, meta};

impl Link {
    /// Seals the ids in a result or in `params`. `is_task` says that the object itself describes a task.
    pub fn publish_task_ids(&self, object: &mut Object, is_task: bool) {
        let publish = |task: &mut Object| {
            task.edit_text("taskId", |id| Some(TaskId::sealed(self.provider_id(), self.tenancy.key.id(), id)))
        };
        if is_task {
            publish(object);
            object.edit("task", publish);
        }
        if !self.is_modern() {
            object.edit("_meta", |all| all.edit(meta::RELATED_TASK, publish));
        }
    }
}

/// Gives the task that an agent's `_meta` refers to its upstream id again.
pub fn restore_related_task(all: &mut Object) -> bool {
    all.edit(meta::RELATED_TASK, |task| task.edit_text("taskId", |id| Some(TaskId::open(id)?.upstream)))
}
