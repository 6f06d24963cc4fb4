// The two eras of the protocol, and the revision that stands for each.

export const REVISION = { legacy: "2025-11-25", modern: "2026-07-28" };

export type Era = keyof typeof REVISION;

export const ERAS: Era[] = ["legacy", "modern"];
