type MapLike<K, V> = { get(key: K): V | undefined; set(key: K, value: V): unknown };

/** Returns a key's value in a Map or a WeakMap. If the key is absent, first stores the result of `make` under it. */
export function getOrAdd<K, V>(map: MapLike<K, V>, key: K, make: () => NoInfer<V>): V {
  let value = map.get(key);
  if (value === undefined) map.set(key, (value = make()));
  return value;
}

/** Groups items by key, in order. Node 20 has no `Map.groupBy`. */
export function groupBy<T, K>(all: readonly T[], keyOf: (item: T) => K): Map<K, T[]> {
  const groups = new Map<K, T[]>();
  for (const item of all) getOrAdd(groups, keyOf(item), () => []).push(item);
  return groups;
}
