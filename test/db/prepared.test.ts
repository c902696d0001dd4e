import { once } from 'node:events';
import net from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { Database } from '../../db/database.ts';
import { isConflict, isOutage } from '../../db/errors.ts';
import { prepared } from '../../db/prepared.ts';
import { createDatabase, query } from '../support/servers.ts';

const BACKEND_KEY = Buffer.from('K\0\0\0\x0c', 'latin1');
const COUNT = prepared('SELECT count(*) FROM t WHERE n > $1');
const KEPT = 'SELECT statement FROM pg_prepared_statements';

function open(url) {
  const database = new Database({ url });
  onTestFinished(() => database.close());
  return database;
}

/** Greets as a pooler does, with a process id of its own. */
async function behindPooler(url) {
  const target = new URL(url);
  const server = net.createServer((client) => {
    const upstream = net.connect(Number(target.port), target.hostname);
    for (const socket of [client, upstream]) socket.on('error', () => {});
    upstream.on('data', (chunk) => {
      const at = chunk.indexOf(BACKEND_KEY);
      if (at >= 0) chunk.writeInt32BE(-7, at + BACKEND_KEY.length);
    });
    client.pipe(upstream).pipe(client);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return Object.assign(new URL(url), { port: server.address().port }).href;
}

test.each([
  ['on a connection of its own', (url) => url, [{ statement: COUNT }]],
  ['but not behind a pooler', behindPooler, []],
])('a marked statement stays prepared %s', async (_where, route, kept) => {
  const url = await createDatabase();
  await query(url, 'CREATE TABLE t AS SELECT 5 AS n');
  await open(await route(url)).transact(async (tx) => {
    for (const above of [4, 5]) expect(await tx.query(COUNT, [above])).toEqual([{ count: 5 - above }]);
    await tx.query('SELECT n FROM t WHERE n > $1', [4]);
    expect(await tx.query(KEPT)).toEqual(kept);
  });
});

test('a prepared statement waits for its table, and follows one that is restored', async () => {
  const url = await createDatabase();
  const database = open(url);
  await expect(database.query(COUNT, [0])).rejects.toSatisfy(isOutage);
  await query(url, 'CREATE TABLE t AS SELECT 5 AS n');
  expect(await database.query(COUNT, [0])).toEqual([{ count: 1 }]);
  await query(url, 'DROP TABLE t; CREATE TABLE t AS SELECT generate_series(1, 3) AS n');
  expect(await database.query(COUNT, [0])).toEqual([{ count: 3 }]);
});

test.each([
  ['a migration changes its column', 'ALTER TABLE t ALTER n TYPE bigint'],
  ['the server forgets it', 'DEALLOCATE ALL'],
])('when %s, a prepared statement is tried again and blames no data', async (_what, change) => {
  const database = open(await createDatabase());
  const select = () => database.transact((tx) => tx.query(prepared('SELECT n FROM t')));
  await database.query('CREATE TABLE t AS SELECT 5 AS n');
  await select();
  await database.query(change);
  await expect(select()).rejects.toSatisfy((error) => isConflict(error) && isOutage(error));
  expect(await select()).toEqual([{ n: 5 }]);
});
