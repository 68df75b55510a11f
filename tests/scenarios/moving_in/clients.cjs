// Sends one message with one of the providers' Node SDKs, for each line of JSON that it reads.
const file = Buffer.from(Array.from({ length: 256 }, (_, n) => n));
const from = "orders@example.com";
const [subject, text] = ["Grüße", "Sent."];

const aws = (url, { id, secret }) => ({
  endpoint: `${url}/compat/ses`,
  region: "eu-west-1",
  maxAttempts: 1,
  credentials: { accessKeyId: id, secretAccessKey: secret },
});

const clients = {
  async resend({ url, login, to }) {
    const { Resend } = require("resend");
    const resend = new Resend(login.key, { baseUrl: `${url}/compat/resend` });
    const attachments = [{ filename: "a.bin", content: file }];
    const { error } = await resend.emails.send({ from, to, subject, text, attachments });
    if (error) throw error;
  },
  async sendgrid({ url, login, to }) {
    const mail = require("@sendgrid/mail");
    mail.setApiKey(login.key);
    mail.client.setDefaultRequest("baseUrl", `${url}/compat/sendgrid`);
    const attachments = [{ filename: "a.bin", content: file.toString("base64") }];
    await mail.send({ from, to, subject, text, attachments }).catch((error) => {
      throw { name: `${error.code} ${error.response.body.errors[0].field}` };
    });
  },
  async ses2({ url, login, to }) {
    const { SESv2Client, SendEmailCommand } = require("@aws-sdk/client-sesv2");
    const Simple = {
      Subject: { Data: subject },
      Body: { Text: { Data: text } },
      Attachments: [{ FileName: "a.bin", RawContent: file }],
    };
    const request = { FromEmailAddress: from, Destination: { ToAddresses: [to] }, Content: { Simple } };
    await new SESv2Client(aws(url, login)).send(new SendEmailCommand(request));
  },
  async ses1({ url, login, to }) {
    const { SESClient, SendRawEmailCommand } = require("@aws-sdk/client-ses");
    const Composer = require("nodemailer/lib/mail-composer");
    const attachments = [{ filename: "a.bin", content: file }];
    const Data = await new Composer({ from, to, subject, text, attachments }).compile().build();
    const request = { RawMessage: { Data }, Destinations: [to] };
    await new SESClient(aws(url, login)).send(new SendRawEmailCommand(request));
  },
};

(async () => {
  for await (const line of require("readline").createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    const answer = await clients[request.client](request).then(() => "sent", (error) => error.name);
    console.log(JSON.stringify(answer));
  }
})();
