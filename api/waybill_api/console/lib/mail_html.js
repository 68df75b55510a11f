// Preparing a message's HTML for the frame that shows it.

const MAX_IMAGE_CHARACTERS = 40_000_000; // one image may be named any number of times

/**
 * A `cid:` URL is percent-encoded (RFC 2392), and some senders change its letter case.
 * @param {string} cid
 */
export const cidKey = (cid) =>
  cid
    .replace(/%([\da-f]{2})/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)))
    .replace(/^<|>$/g, "")
    .toLowerCase();

/**
 * @param {string} html
 * @param {Map<string, string>} images a `data:` URL for each `cidKey`
 */
export function framedHtml(html, images) {
  let room = MAX_IMAGE_CHARACTERS;
  const pictured = html.replace(/\bcid:([^\s"'<>()]+)/gi, (url, cid) => {
    const image = images.get(cidKey(cid));
    room -= image?.length ?? 0;
    return image && room >= 0 ? image : url;
  });
  // A browser connects in advance for links and frames, and no policy stops that.
  return `<base target="_blank">${pictured.replace(/<(?=link|i?frame|object|embed)/gi, "<x-")}`;
}
