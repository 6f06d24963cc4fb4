//! The terminal view. One thread reads events into a bounded capture, and another draws it ten times a second.

mod app;
mod capabilities;
mod capture;
mod feed;
mod home;
mod keys;
mod link;
mod rows;
mod screen;
mod statistics;
mod tally;
#[cfg(test)]
mod tests;
mod text;

use std::io::{self, Write};
use std::time::Duration;

use base64::Engine;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, Event, KeyEventKind};
use ratatui::crossterm::execute;
use tokio_util::sync::CancellationToken;

use self::app::App;
pub use self::link::Link;

const FRAME: Duration = Duration::from_millis(100);

/// Gives the terminal back when dropped. ratatui's panic hook does so before a panic is reported.
struct Taken(DefaultTerminal);

impl Drop for Taken {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), DisableBracketedPaste);
        let _ = ratatui::try_restore();
    }
}

/// Shows the view until its user leaves or `stop` is cancelled.
pub fn run(link: Link, stop: &CancellationToken) -> io::Result<()> {
    let (mut terminal, mut app) = (Taken(ratatui::try_init()?), App::new(link));
    // Or else a pasted text would be taken for keys.
    execute!(io::stdout(), EnableBracketedPaste)?;
    while !app.is_done && !stop.is_cancelled() {
        terminal.0.draw(|frame| screen::draw(&mut app, frame))?;
        let mut patience = FRAME;
        while !app.is_done && event::poll(std::mem::take(&mut patience))? {
            match event::read()? {
                Event::Key(key) if key.kind != KeyEventKind::Release => app.press(key),
                Event::Paste(text) => app.paste(&text),
                _ => {}
            }
        }
        if let Some(text) = app.to_copy.take() {
            // OSC 52 reaches the clipboard through ssh and `kubectl exec` too.
            let mut out = io::stdout().lock();
            write!(out, "\x1b]52;c;{}\x07", base64::engine::general_purpose::STANDARD.encode(text))?;
            out.flush()?;
        }
    }
    app.link.finish()
}
