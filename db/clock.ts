import type { Database, Queryable } from './database.ts';
import { prepared } from './prepared.ts';

/** As `millrace.trusted_now()` and `millrace.is_future()` have them. Smaller differences are believed at once. */
const MAX_AHEAD_MS = 600_000;
const MAX_BEHIND_MS = 60_000;
/** A long shutdown looks the same as a jump, so a difference that has stood for so much running time is believed. */
export const SETTLING_MS = 86_400_000;
/** An earlier clock has not been set since the machine started. */
export const PLAUSIBLE_FROM_MS = Date.UTC(2020, 0, 1);

/** The row of `millrace.clock`. */
export interface ClockAccount {
  seenAtMs: number;
  trustedAtMs: number;
  doubtMs: number;
  waitedMs: number;
  stepped: boolean;
}

/** One process's look at the wall clock. */
export interface Look {
  nowMs: number;
  /** By the monotonic clock, since its last look or its start. Another process may have looked meanwhile. */
  ranMs: number;
  isFirst: boolean;
}

/** Moves the trusted time on by what running time accounts for. */
export function account(before: ClockAccount, { nowMs, ranMs, isFirst }: Look): ClockAccount {
  const passedMs = Math.round(Math.min(Math.max(nowMs - before.seenAtMs, 0), ranMs));
  const trustedAtMs = before.trustedAtMs + passedMs;
  const aheadMs = nowMs - trustedAtMs;
  if (aheadMs >= -MAX_BEHIND_MS && aheadMs <= MAX_AHEAD_MS) {
    return { seenAtMs: nowMs, trustedAtMs: nowMs, doubtMs: 0, waitedMs: 0, stepped: false };
  }
  const wasAheadMs = before.seenAtMs - before.trustedAtMs;
  const jumped = Math.abs(aheadMs - wasAheadMs) > MAX_BEHIND_MS;
  const stepped = jumped ? !isFirst && Math.abs(aheadMs) > Math.abs(wasAheadMs) : before.stepped;
  // A further jump in the same direction waits its own day, after this one's.
  const goesOn = Math.sign(before.doubtMs) === Math.sign(aheadMs);
  const doubtMs = goesOn && Math.abs(before.doubtMs) < Math.abs(aheadMs) ? before.doubtMs : aheadMs;
  const waitedMs = goesOn && nowMs >= PLAUSIBLE_FROM_MS ? before.waitedMs + passedMs : 0;
  if (waitedMs < SETTLING_MS) return { seenAtMs: nowMs, trustedAtMs, doubtMs, waitedMs, stepped };
  return { seenAtMs: nowMs, trustedAtMs: trustedAtMs + doubtMs, doubtMs: 0, waitedMs: 0, stepped };
}

type Seen = ClockAccount & { nowMs: number };

/** Looks at PostgreSQL's clock, which is the one that all processes share. */
export function lookAtClock(database: Database, look: Omit<Look, 'nowMs'>): Promise<ClockAccount> {
  return database.transact(async (tx) => {
    await tx.query('SET LOCAL synchronous_commit = off; LOCK millrace.clock IN EXCLUSIVE MODE');
    const [{ nowMs, ...before }] = (await tx.query<Seen>(
      prepared(`SELECT millrace.to_us(clock_timestamp()) / 1000 AS "nowMs", millrace.to_us(seen_at) / 1000 AS "seenAtMs",
         millrace.to_us(trusted_at) / 1000 AS "trustedAtMs", doubt_ms AS "doubtMs", waited_ms AS "waitedMs", stepped
       FROM millrace.clock`),
    )) as [Seen];
    const after = account(before, { ...look, nowMs });
    await tx.query(
      prepared('UPDATE millrace.clock SET seen_at = $1, trusted_at = $2, doubt_ms = $3, waited_ms = $4, stepped = $5'),
      [new Date(after.seenAtMs), new Date(after.trustedAtMs), after.doubtMs, after.waitedMs, after.stepped],
    );
    return after;
  });
}

/** A person has said that the clock is right. */
export async function trustClock(db: Queryable): Promise<void> {
  await db.query(
    'UPDATE millrace.clock SET seen_at = now(), trusted_at = now(), doubt_ms = 0, waited_ms = 0, stepped = false',
  );
}

/** The time by which to delete. It is never ahead of either machine's clock, nor of what running time accounts for. */
export async function trustedNowMs(db: Queryable): Promise<number> {
  const [clock] = await db.query<{ now: Date }>('SELECT millrace.trusted_now() AS now');
  return Math.min(Date.now(), Number(clock?.now));
}
