// Verifying a receipt, as docs/proof.md specifies.

const isHash = (value) => typeof value === "string" && /^[0-9a-f]{64}$/.test(value);
const isText = (value) => typeof value === "string";
const isSeq = (value) => Number.isInteger(value) && value >= 0 && value <= 2 ** 53;
const listOf = (test) => (value) => Array.isArray(value) && value.every(test);
const orNull = (test) => (value) => value === null || test(value);

// No signature would cover another field, so an object may have only these.
const shaped = (tests) => (value) =>
  isObject(value) && Object.keys(value).every((name) => Object.hasOwn(tests, name)) &&
  Object.entries(tests).every(([name, test]) => test(value[name]));

const isReceipt = shaped({
  kind: isText, format: isSeq, account: isText, message: isText, statement: isObject,
  publicKeys: (keys) => isObject(keys) && Object.values(keys).every(isHash),
  keyRotations: (value) => value === undefined || listOf(isObject)(value),
  links: listOf(shaped({ from: isSeq, digests: listOf(isHash), checkpoint: isObject })),
  events: listOf(shaped({
    seq: isSeq, id: isText, messageId: orNull(isText), type: isText, at: isText,
    detail: orNull(isObject), detailHash: isHash, hash: isHash, prevHash: isHash,
  })),
});

const hashOf = async (value) => toHex(await sha256(utf8(canonical(value))));
const keyId = async (key) => toHex(await sha256(fromHex(key))).slice(0, 16);
const nextHash = async (hash, seq, digest) => toHex(await sha256(fromHex(hash + seq.toString(16).padStart(16, "0") + digest)));

async function isSigned({ signature, ...signed }, keys) {
  if (!keys.has(signed.keyId) || !isText(signature) || !/^[0-9a-f]{128}$/.test(signature)) return false;
  const key = await crypto.subtle.importKey("raw", fromHex(keys.get(signed.keyId)), "Ed25519", false, ["verify"]);
  return crypto.subtle.verify("Ed25519", key, fromHex(signature), utf8(canonical(signed)));
}

async function checkStatement(statement, name, keys, account, type) {
  demand(keys.has(statement.keyId), `${name} names a key that is not trusted`);
  demand(await isSigned(statement, keys), `${name} does not match its signature`);
  const purpose = [statement.format, statement.account ?? null, statement.type ?? null];
  demand(canonical(purpose) === canonical([1, account, type]), `${name} was signed for another account or purpose`);
}

async function trustedKeys(receipt, given) {
  const keys = new Map();
  for (const [id, key] of Object.entries(receipt.publicKeys)) {
    demand((await keyId(key)) === id, "a public key is listed under another id");
    if (!given) keys.set(id, key);
  }
  if (given) keys.set(await keyId(given), given);
  const listed = new Map(Object.entries(receipt.publicKeys));
  for (const voucher of receipt.keyRotations ?? []) {
    await checkStatement(voucher, "a key rotation", listed, null, "key.rotated");
    demand(isHash(voucher.publicKey), "a key rotation names no key");
    if (keys.has(voucher.keyId)) keys.set(await keyId(voucher.publicKey), voucher.publicKey);
  }
  return keys;
}

async function checkEvents({ events, account, message, statement }) {
  demand(events.length && statement.message === message, "the statement is for another message");
  demand(canonical(statement.seqs) === canonical(events.map((each) => each.seq)), "the events are not those that the statement lists");
  demand(!statement.hashes || canonical(statement.hashes) === canonical(events.map((each) => each.hash)), "the events are not those that the statement signs");
  const digests = new Map();
  for (const { seq, id, messageId, type, at, detail, detailHash, hash, prevHash } of events) {
    demand(messageId === message, `event ${seq} is of another message`);
    if (detail === null) demand(statement.erased.includes(seq), `the detail of event ${seq} is blank, with no recorded erasure`);
    else demand((await hashOf(detail)) === detailHash, `event ${seq} has a detail that does not match its hash`);
    digests.set(seq, await hashOf({ account, at, detailHash, id, message, type }));
    demand((await nextHash(prevHash, seq, digests.get(seq))) === hash, `event ${seq} does not match its hash`);
  }
  return digests;
}

async function checkLinks({ events, links, account }, digests, keys) {
  const unlinked = new Map(events.map((event) => [event.seq, event]));
  for (const link of links) {
    demand(unlinked.has(link.from), `the link from ${link.from} starts at no event that needs one`);
    let [seq, hash] = [link.from - 1, unlinked.get(link.from).prevHash];
    for (const digest of link.digests) {
      hash = await nextHash(hash, ++seq, digest);
      const own = unlinked.get(seq);
      demand(!own || (digests.get(seq) === digest && own.hash === hash), `event ${seq} is not the one in its link`);
      unlinked.delete(seq);
    }
    await checkStatement(link.checkpoint, `the checkpoint at event ${seq}`, keys, account, null);
    demand(link.checkpoint.seq === seq && link.checkpoint.hash === hash, `the events up to ${seq} are not those that their checkpoint signs`);
  }
  demand(!unlinked.size, "an event does not lead to a checkpoint");
}

async function timeLines({ statement, links }, rootsPem) {
  const stamps = statement.timestamps ?? [];
  if (!stamps.length) return ["No time-stamp vouches for these times. They are the sender's word."];
  if (!rootsPem) return ["It carries a time-stamp, which was not checked, because no root certificate was given."];
  const lines = [];
  for (const stamp of stamps) {
    const { seq, hash } = stamp.checkpoint;
    demand(links.some(({ checkpoint }) => checkpoint.seq === seq && checkpoint.hash === hash), "a time-stamp is for another checkpoint");
    const { authority, at } = await checkTimestamp(stamp, rootsPem).catch((error) => {
      throw new Invalid(`a time-stamp cannot be verified: ${error instanceof Invalid ? error.message : "it is malformed"}`);
    });
    const latest = links.at(-1).checkpoint.seq === seq ? "all of these events" : `the events up to number ${seq}`;
    lines.push(`${authority} vouches that ${latest} were on record by ${at}.`);
  }
  return lines;
}

// Gives { story, keys } for an intact receipt, and { problem } for anything else.
async function verifyReceipt(bytes, givenKey, rootsPem) {
  try {
    const receipt = parseStrictly(new TextDecoder("utf-8", { fatal: true }).decode(bytes));
    demand(receipt?.kind !== "export", "it is an export, which the command `waybill verify` reads");
    demand(isReceipt(receipt) && receipt.kind === "receipt" && receipt.format === 1, "it is not a well-formed receipt of format 1");
    const { statement, account, publicKeys } = receipt;
    const keys = await trustedKeys(receipt, givenKey);
    await checkStatement(statement, "the receipt's statement", keys, account, "receipt");
    const earlier = Object.entries(publicKeys).filter(([id]) => statement.earlierKeys?.includes(id));
    await checkLinks(receipt, await checkEvents(receipt), new Map([...keys, ...earlier]));
    const story = [...tell(receipt.events, statement), ...(await timeLines(receipt, rootsPem))];
    return { story, key: keys.get(statement.keyId), message: receipt.message };
  } catch (error) {
    if (error.name === "NotSupportedError") return { unsupported: true };
    return { problem: error instanceof Invalid ? error.message : "it is not a well-formed receipt in UTF-8" };
  }
}
