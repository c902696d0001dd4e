const names = new Map<string, string>();

/**
 * Marks a statement that runs so often that planning it costs more than running it. Each connection then plans it once.
 * The plan is kept until its tables are analysed, so it must not depend on their size; and the text must be constant.
 */
export function prepared(sql: string): string {
  if (!names.has(sql)) names.set(sql, `millrace_${names.size}`);
  return sql;
}

export const nameOfPrepared = (sql: string): string | undefined => names.get(sql);
