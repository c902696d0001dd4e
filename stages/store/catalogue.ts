import type { Database, Transaction } from '../../db/database.ts';
import { lock } from '../../db/locks.ts';
import { prepared } from '../../db/prepared.ts';
import type { Reading, Sample } from '../../readings/decoded.ts';
import type { Aliased } from '../../readings/registry.ts';

/** A metric counts once for each topic and unit that it comes with. */
export const MAX_METRICS_PER_DEVICE = 1_000;
/** Past this the cache drops a random tenth. Devices report in turn, so dropping all or the oldest would leave no hits. */
const MAX_CACHED_SOURCES = 1_000_000;
const DROPPED_SHARE = 0.1;

export type Series = Pick<Reading, 'metric' | 'unit'>;

/** One device on one topic. */
export interface Source {
  id: number;
  /** In order of position. */
  series: readonly Series[];
  /** The latest sample time that this process has written: a hint that later ones are new. */
  newestUs: number;
}

export interface Wanted {
  topic: string;
  sample: Aliased<Sample>;
}

interface Entry {
  id: number | null;
  device: string;
  sensor: string | null;
  topic: string;
  series: Series[];
  /** How many of `series` the database has. */
  stored: number;
}

type Named = { device: string; sensor?: string | null };

/** A source goes by the name in its messages, which an alias does not change. */
const nameOf = ({ device, sensor }: Named): string => sensor ?? device;
const seriesKey = ({ metric, unit }: Series): string => (unit === null ? metric : `${metric}\0${unit}`);
const indexes = new WeakMap<readonly Series[], Map<string, number>>();

/** The reading's index in the source's arrays, or -1. A device mostly sends its metrics in the same order. */
export function indexOf(series: readonly Series[], wanted: Series, likely: number): number {
  const guess = series[likely];
  if (guess?.metric === wanted.metric && guess.unit === wanted.unit) return likely;
  if (!indexes.has(series)) indexes.set(series, new Map(series.map((one, at) => [seriesKey(one), at])));
  return indexes.get(series)?.get(seriesKey(wanted)) ?? -1;
}

/** Knows where each source's metrics sit. Positions never change, so what is cached stays true. */
export class Catalogue {
  readonly #database: Database;
  readonly #byTopic = new Map<string, Map<string, Source>>();
  /** A fleet's sources mostly have the same series, and share one array. */
  readonly #layouts = new Map<string, readonly Series[]>();
  readonly #full = new Set<string>();
  readonly #maxSize: number;
  #size = 0;
  #origin: string | undefined;

  constructor(database: Database, maxSize = MAX_CACHED_SOURCES) {
    this.#database = database;
    this.#maxSize = maxSize;
  }

  find(topic: string, named: Named): Source | undefined {
    return this.#byTopic.get(topic)?.get(nameOf(named));
  }

  /** The device has no room for another metric, and all of its sources are cached: registering would change nothing. */
  isFull(device: string): boolean {
    return this.#full.has(device);
  }

  /**
   * Must be called before a batch, not within one. After a failover or a restore, PostgreSQL may lack the last sources
   * and give their ids to other devices, so the cache does not outlive the server or table that it came from,
   * nor a change to the registry, which renames and deletes sources.
   */
  async refresh(tx: Transaction): Promise<void> {
    const [server] = await tx.query<{ origin: string }>(
      prepared(
        "SELECT concat_ws(' ', pg_postmaster_start_time(), 'millrace.sources'::regclass::oid, revision) AS origin FROM millrace.registry",
      ),
    );
    if (server?.origin !== this.#origin) this.#drop(1);
    this.#origin = server?.origin;
    while (this.#size > this.#maxSize) this.#drop(DROPPED_SHARE);
  }

  #drop(share: number): void {
    for (const [topic, devices] of this.#byTopic) {
      for (const name of devices.keys()) if (Math.random() < share && devices.delete(name)) this.#size--;
      if (devices.size === 0) this.#byTopic.delete(topic);
    }
    this.#layouts.clear();
    this.#full.clear();
  }

  /**
   * Gives a position to each reading that has none, as far as its device's limit allows. It commits by itself, so that
   * other workers do not wait for the batch, and the cache stays true if the batch fails.
   */
  async register(wanted: readonly Wanted[]): Promise<void> {
    const entries = await this.#database.transact(async (tx) => {
      await lock(tx, 'catalogue');
      const extended = extend(await load(tx, wanted), wanted);
      await save(tx, extended);
      return extended;
    });
    for (const entry of entries) this.#remember(entry);
    for (const [device, count] of countMetrics(entries)) if (count >= MAX_METRICS_PER_DEVICE) this.#full.add(device);
  }

  #remember(entry: Entry): void {
    const { id, topic, series } = entry;
    const layoutKey = JSON.stringify(series);
    if (!this.#layouts.has(layoutKey)) this.#layouts.set(layoutKey, series);
    const shared = this.#layouts.get(layoutKey) ?? series;
    const known = this.find(topic, entry);
    if (known) {
      known.series = shared;
    } else if (id !== null) {
      const devices = this.#byTopic.get(topic) ?? new Map<string, Source>();
      this.#byTopic.set(topic, devices.set(nameOf(entry), { id, series: shared, newestUs: 0 }));
      this.#size++;
    }
  }
}

function load(tx: Transaction, wanted: readonly Wanted[]): Promise<Entry[]> {
  return tx.query(
    `SELECT id, device, sensor, topic, series, stored FROM millrace.sources, LATERAL (
       SELECT json_agg(json_build_object('metric', metric, 'unit', unit) ORDER BY position) AS series, count(*) AS stored
       FROM millrace.series WHERE source_id = id
     ) known
     WHERE device = ANY($1)`,
    [[...new Set(wanted.map(({ sample }) => sample.device))]],
  );
}

const keyOf = (named: Named, topic: string): string => `${nameOf(named)}\0${topic}`;

function countMetrics(entries: readonly Entry[]): Map<string, number> {
  const counts = new Map<string, number>();
  for (const { device, series } of entries) counts.set(device, (counts.get(device) ?? 0) + series.length);
  return counts;
}

function extend(known: Entry[], wanted: readonly Wanted[]): Entry[] {
  const entries = new Map(known.map((entry) => [keyOf(entry, entry.topic), entry]));
  const counts = countMetrics(known);
  const placed = new Map<Entry, Set<string>>();
  for (const { topic, sample } of wanted) {
    const { device, sensor = null } = sample;
    const key = keyOf(sample, topic);
    const entry = entries.get(key) ?? { id: null, device, sensor, topic, series: [], stored: 0 };
    const keys = placed.get(entry) ?? new Set(entry.series.map(seriesKey));
    let count = counts.get(device) ?? 0;
    for (const { metric, unit } of sample.readings) {
      if (count >= MAX_METRICS_PER_DEVICE) break;
      const series = { metric, unit };
      if (keys.has(seriesKey(series))) continue;
      keys.add(seriesKey(series));
      entry.series.push(series);
      count++;
    }
    if (entry.series.length === 0) continue;
    entries.set(key, entry);
    placed.set(entry, keys);
    counts.set(device, count);
  }
  return [...entries.values()];
}

async function save(tx: Transaction, entries: Entry[]): Promise<void> {
  const grown = entries.filter(({ series, stored }) => series.length > stored);
  if (grown.length === 0) return;
  const added = new Map(grown.filter(({ id }) => id === null).map((entry) => [keyOf(entry, entry.topic), entry]));
  const sources = await tx.query<Named & { id: number; topic: string }>(
    `INSERT INTO millrace.sources (device, sensor, topic)
     SELECT * FROM json_to_recordset($1) AS added (device text, sensor text, topic text) RETURNING id, device, sensor, topic`,
    [JSON.stringify([...added.values()].map(({ device, sensor, topic }) => ({ device, sensor, topic })))],
  );
  for (const source of sources) (added.get(keyOf(source, source.topic)) as Entry).id = source.id;
  const series = grown.flatMap(({ id, series, stored }) =>
    series.slice(stored).map(({ metric, unit }, at) => ({ source_id: id, position: stored + at + 1, metric, unit })),
  );
  await tx.query('INSERT INTO millrace.series SELECT * FROM json_populate_recordset(null::millrace.series, $1)', [
    JSON.stringify(series),
  ]);
}
