// What happened and what to do about it, in plain words.

const CATEGORIES = {
  mailbox_unknown: ["There is no such mailbox.", "Check the spelling, or ask the recipient for another address."],
  domain_unknown: ["The recipient's domain does not exist or takes no mail.", "Check the part after the @."],
  mailbox_full: ["The recipient's mailbox is full.", "Reach them another way, or send again later."],
  greylisting: ["The server makes new senders wait before it takes their mail.", "There is nothing to do."],
  reputation: ["The server distrusts the address that we send from.", "Follow any link in its reply to ask for delisting, and check your complaint rate."],
  rate_limit: ["The server asks us to send more slowly.", "If this keeps happening, lower this destination's max_rate."],
  authentication: ["The server could not verify the sender.", "Check DKIM, SPF, DMARC and PTR with waybill doctor."],
  sender: ["The server refused our host name or return path.", "Run waybill doctor."],
  policy: ["The recipient's organisation has a rule against this mail.", "Ask its mail administrator to allow the sender."],
  content: ["The server refused the message's content.", "Look at its links and attachments."],
  size: ["The message is too large for the server.", "Send a link instead of the attachment."],
  dns: ["DNS did not tell where the recipient's mail goes.", "If other domains fail too, check this node's resolver."],
  connection: ["The server could not be reached, or stopped answering.", "If other domains fail too, outbound port 25 may be blocked."],
  tls: ["The server did not offer the encryption that is required.", "Its administrator must fix its certificate or its published policy."],
  system: ["The server has trouble of its own.", "If it lasts, tell its administrator."],
  other: ["The server gave no reason that we recognise.", "Its reply is in the conversation below."],
};
const REJECTIONS = {
  suppressed: "The address was suppressed while the message waited.",
  erased: "The recipient was erased while the message waited.",
  expired: "It waited longer than delivery.max_age.",
};

/** Summarises an event's detail in one line. */
export function gist(detail) {
  if (!detail) return "Erased";
  const said = detail.response && `${detail.code ?? ""} ${detail.response}`;
  return said || detail.error || detail.reason?.replaceAll("_", " ") || detail.host || "";
}

/** Explains a message's status. Returns a headline, then further sentences, which may be undefined. */
export function verdict(message) {
  const outcomes = ["delivered", "deferred", "bounced", "complained", "failed", "rejected", "schedule_canceled"];
  const last = message.waybill.findLast(({ type, detail }) =>
    outcomes.includes(type) && !(detail?.late && type !== message.status));
  const detail = last?.detail ?? {};
  const [cause, advice] = CATEGORIES[detail.category] ?? [REJECTIONS[detail.reason] ?? detail.error];
  switch (message.status) {
    case "delivered":
      return [`${detail.host ?? "The recipient's server"} accepted it.`, "No sender can see what happens to it after that."];
    case "bounced":
      return [
        detail.report ? "It was accepted at first, and came back later." : "The recipient's server refused it.",
        cause, advice, message.suppressed ? "The address is now suppressed." : "The address is not suppressed.",
      ];
    case "complained":
      return ["The recipient reported it as spam.", "The address is permanently suppressed in this stream."];
    case "failed":
      return ["We gave up on it.", cause, advice, "The address is not suppressed, so you can replay it."];
    case "rejected":
      return ["It was never sent.", last?.type === "schedule_canceled" ? "Its schedule was cancelled." : cause ?? "The operator cancelled it."];
    default:
      return [last ? "It has not been delivered yet, and will be tried again." : "It has not been delivered yet.", cause, advice];
  }
}
