// An RFC 3161 response: its imprint, its signature, and its certificates up to a given root.

const HASHES = { "608648016503040201": "SHA-256", "608648016503040202": "SHA-384", "608648016503040203": "SHA-512" };
const CERTIFICATE_HASHES = {
  "2a864886f70d01010b": "SHA-256", "2a864886f70d01010c": "SHA-384", "2a864886f70d01010d": "SHA-512",
  "2a8648ce3d040302": "SHA-256", "2a8648ce3d040303": "SHA-384", "2a8648ce3d040304": "SHA-512",
};
const CURVES = { "2a8648ce3d030107": ["P-256", 32], "2b81040022": ["P-384", 48], "2b81040023": ["P-521", 66] };
const OIDS = { messageDigest: "2a864886f70d010904", name: "550403", usage: "551d25", constraints: "551d13", timeStamping: "2b06010505070308" };

// The DER values that stand side by side in these bytes.
function derValues(bytes) {
  const values = [];
  for (let at = 0; at < bytes.length; ) {
    const more = bytes[at + 1] > 127 ? bytes[at + 1] - 128 : 0;
    const start = at + 2 + more;
    const end = start + (more ? parseInt(toHex(bytes.subarray(at + 2, start)), 16) : bytes[at + 1]);
    demand(end <= bytes.length, "it is not DER");
    values.push({ tag: bytes[at], whole: bytes.subarray(at, end), body: bytes.subarray(start, end) });
    at = end;
  }
  return values;
}

const partsOf = (value) => derValues(value.body);
const oidOf = (value) => toHex(partsOf(value)[0].body);

function timeOf(value) {
  const text = new TextDecoder().decode(value.body);
  const full = value.tag === 0x17 ? (text < "50" ? "20" : "19") + text : text;
  return new Date(full.replace(/^(....)(..)(..)(..)(..)/, "$1-$2-$3T$4:$5:"));
}

function readCertificate(value) {
  const [signed, algorithm, signature] = partsOf(value);
  const [serial, , issuer, validity, subject, key, ...rest] = partsOf(signed).filter((part) => part.tag !== 0xa0);
  const extensions = rest.filter((part) => part.tag === 0xa3).flatMap((part) => partsOf(partsOf(part)[0]));
  const extension = (oid) => {
    const found = extensions.find((each) => oidOf(each) === oid);
    return found ? partsOf(partsOf(partsOf(found).at(-1))[0]) : [];
  };
  const name = partsOf(subject).flatMap(partsOf).find((each) => oidOf(each) === OIDS.name);
  return {
    signed, key, validity: partsOf(validity).map(timeOf), hash: CERTIFICATE_HASHES[oidOf(algorithm)],
    signature: signature.body.subarray(1), id: toHex(issuer.whole) + toHex(serial.whole),
    issuer: toHex(issuer.whole), subject: toHex(subject.whole),
    name: name ? new TextDecoder().decode(partsOf(name)[1].body) : "an unnamed authority",
    stamps: extension(OIDS.usage).some((each) => toHex(each.body) === OIDS.timeStamping),
    isAuthority: extension(OIDS.constraints).some((each) => each.tag === 1 && each.body[0]),
  };
}

async function isSignedBy({ key }, hash, signature, data) {
  const [namedCurve, size] = CURVES[toHex(partsOf(partsOf(key)[0]).at(-1).body)] ?? [];
  const algorithm = { name: namedCurve ? "ECDSA" : "RSASSA-PKCS1-v1_5", namedCurve, hash };
  if (namedCurve) {
    const numbers = partsOf(derValues(signature)[0]).map((each) => toHex(each.body).padStart(2 * size, "0"));
    signature = fromHex(numbers.map((each) => each.slice(-2 * size)).join(""));
  }
  const imported = await crypto.subtle.importKey("spki", key.whole, algorithm, false, ["verify"]);
  return crypto.subtle.verify(algorithm, imported, signature, data);
}

async function leadsToRoot(certificate, carried, roots, at, steps = 5) {
  if (!steps || at < certificate.validity[0] || at > certificate.validity[1]) return false;
  if (roots.some((root) => toHex(root.signed.whole) === toHex(certificate.signed.whole))) return true;
  for (const issuer of [...roots, ...carried].filter((each) => each.subject === certificate.issuer && each.isAuthority)) {
    if (await isSignedBy(issuer, certificate.hash, certificate.signature, certificate.signed.whole)) {
      return leadsToRoot(issuer, carried, roots, at, steps - 1);
    }
  }
  return false;
}

async function checkTimestamp({ checkpoint, path, response }, rootsPem) {
  let root = await sha256(joined([0], utf8(canonical(checkpoint))));
  for (const step of path.match(/.{66}/g) ?? []) {
    const sibling = fromHex(step.slice(2));
    root = await sha256(step.startsWith("00") ? joined([1], root, sibling) : joined([1], sibling, root));
  }
  const [, token] = partsOf(derValues(fromBase64(response))[0]);
  const data = partsOf(partsOf(partsOf(token)[1])[0]);
  const info = partsOf(partsOf(data[2])[1])[0];
  const [, , imprint, , time] = partsOf(partsOf(info)[0]);
  demand(toHex(partsOf(imprint)[1].body) === toHex(await sha256(root)), "it is for other data");

  const carried = partsOf(data.find((part) => part.tag === 0xa0)).map(readCertificate);
  const [, id, algorithm, attributes, , signature] = partsOf(partsOf(data.at(-1))[0]);
  const signer = carried.find((each) => each.id === toHex(id.body));
  const [hash, at] = [HASHES[oidOf(algorithm)], timeOf(time)];
  const stated = partsOf(partsOf(partsOf(attributes).find((each) => oidOf(each) === OIDS.messageDigest))[1])[0];
  demand(toHex(stated.body) === toHex(new Uint8Array(await crypto.subtle.digest(hash, info.body))), "it was changed");
  const covered = joined([0x31], attributes.whole.subarray(1));
  demand(signer.stamps && (await isSignedBy(signer, hash, signature.body, covered)), "its signature is wrong");
  const roots = [...rootsPem.matchAll(/BEGIN CERTIFICATE-----([^-]+)/g)]
    .map((found) => readCertificate(derValues(fromBase64(found[1].replace(/\s/g, "")))[0]));
  demand(await leadsToRoot(signer, carried, roots, at), "its certificate does not lead to that root");
  return { authority: signer.name, at: at.toISOString() };
}
