import type { Queryable } from '../../db/database.ts';
import { prepared } from '../../db/prepared.ts';
import { DEFAULT_FILTER, filterProblem, filtersFor, nameProblem } from './grant.ts';
import { hashToken, newToken, withoutTokens } from './tokens.ts';

const MAX_NAMES_IN_ERROR = 5;

export interface Credential {
  name: string;
  /** Null once it is removed. */
  tokenHash: string | null;
  publish: string[];
  subscribe: string[];
  createdAt: Date;
}

export interface NewCredentials {
  names: string[];
  /** Filters in which `{name}` stands for each name. Without them, a credential keeps its own or gets the default. */
  publish?: string[];
  subscribe?: string[];
  /** Gives a name that exists a new token, instead of failing. */
  replace: boolean;
}

export function readCredentials(database: Queryable): Promise<Credential[]> {
  return database.query<Credential>(
    `SELECT name, token_hash AS "tokenHash", publish, subscribe, created_at AS "createdAt"
     FROM millrace.credentials ORDER BY name`,
  );
}

export async function readRevision(database: Queryable): Promise<string | undefined> {
  const [row] = await database.query<{ revision: string }>(
    prepared('SELECT revision FROM millrace.credentials_revision'),
  );
  return row?.revision;
}

/** Returns the tokens, which are not kept. Run it in a transaction: it throws after adding some. */
export async function addCredentials(
  tx: Queryable,
  wanted: NewCredentials,
): Promise<{ name: string; token: string }[]> {
  checkCredentials(wanted);
  const issued = [...new Set(wanted.names)].map((name) => ({ name, token: newToken() }));
  const rows = issued.map(({ name, token }) => ({
    name,
    token_hash: hashToken(token),
    publish: filtersFor(name, wanted.publish ?? [DEFAULT_FILTER]),
    subscribe: filtersFor(name, wanted.subscribe ?? [DEFAULT_FILTER]),
  }));
  const added = await tx.query<{ name: string }>(
    `INSERT INTO millrace.credentials AS old (name, token_hash, publish, subscribe)
     SELECT * FROM json_to_recordset($1) AS (name text, token_hash text, publish text[], subscribe text[])
     ON CONFLICT (name) DO UPDATE
       SET token_hash = excluded.token_hash, created_at = now(),
         publish = CASE WHEN $3 AND old.token_hash IS NOT NULL THEN old.publish ELSE excluded.publish END,
         subscribe = CASE WHEN $4 AND old.token_hash IS NOT NULL THEN old.subscribe ELSE excluded.subscribe END
       WHERE $2 OR old.token_hash IS NULL
     RETURNING name`,
    [JSON.stringify(rows), wanted.replace, !wanted.publish, !wanted.subscribe],
  );
  const taken = missingFrom(added, wanted.names);
  if (taken)
    throw new Error(`there is already a credential for ${taken}; --replace issues a new token. Nothing was added`);
  return issued;
}

/** Returns those of the names that had a credential. */
export function withdrawCredentials(db: Queryable, names: string[]): Promise<{ name: string }[]> {
  return db.query(
    'UPDATE millrace.credentials SET token_hash = NULL WHERE name = ANY($1) AND token_hash IS NOT NULL RETURNING name',
    [names],
  );
}

/** Returns how many were removed. Run it in a transaction: it throws after removing some. */
export async function removeCredentials(tx: Queryable, names: string[]): Promise<number> {
  const removed = await withdrawCredentials(tx, names);
  const unknown = missingFrom(removed, names);
  if (unknown) throw new Error(`there is no credential for ${unknown}. Nothing was removed`);
  return removed.length;
}

function checkCredentials({ names, publish = [], subscribe = [] }: NewCredentials): void {
  for (const name of names) {
    const problem = nameProblem(name);
    if (problem) throw new Error(`the name ${quoted(name)} ${problem}`);
  }
  for (const filter of [...publish, ...subscribe]) {
    const problem = filterProblem(filter);
    if (problem) throw new Error(`${JSON.stringify(filter)} ${problem}`);
  }
}

/** The names that no row has, as a short list for an error; empty if there are none. */
function missingFrom(rows: { name: string }[], names: string[]): string {
  const found = new Set(rows.map(({ name }) => name));
  const missing = [...new Set(names)].filter((name) => !found.has(name));
  const shown = missing.slice(0, MAX_NAMES_IN_ERROR).map((name) => quoted(name));
  return shown.join(', ') + (missing.length > shown.length ? ` and ${missing.length - shown.length} more` : '');
}

/** Someone may pass the output of `credentials add` where names belong. */
function quoted(name: string): string {
  return JSON.stringify(withoutTokens(name));
}
