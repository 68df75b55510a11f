"""What the unsubscribe page says, in each of its languages."""

from typing import NamedTuple


class PageWords(NamedTuple):
    action: str
    done: str
    effect: str  # with a place for the sender
    gone: str


WORDS = {
    "en": PageWords(
        "Unsubscribe",
        "You are unsubscribed",
        "You will get no more mail of this kind from {}.",
        "The record of this message has been deleted, so we no longer know your address. "
        "Use the link in a newer message, or write to the sender.",
    ),
    "de": PageWords(
        "Abmelden",
        "Sie sind abgemeldet",
        "Sie erhalten keine weiteren E-Mails dieser Art von {}.",
        "Die Daten zu dieser Nachricht wurden gelöscht, daher kennen wir Ihre Adresse nicht mehr. "
        "Nutzen Sie den Link in einer neueren Nachricht oder schreiben Sie dem Absender.",
    ),
    "fr": PageWords(
        "Se désabonner",
        "Votre désabonnement est enregistré",
        "Vous ne recevrez plus de messages de ce type de la part de {}.",
        "Les données de ce message ont été supprimées : nous ne connaissons plus votre adresse. "
        "Utilisez le lien d’un message plus récent ou écrivez à l’expéditeur.",
    ),
    "es": PageWords(
        "Darse de baja",
        "Se ha dado de baja",
        "No recibirá más correos de este tipo de {}.",
        "Los datos de este mensaje se han eliminado, por lo que ya no conocemos su dirección. "
        "Use el enlace de un mensaje más reciente o escriba al remitente.",
    ),
    "it": PageWords(
        "Annulla l’iscrizione",
        "Iscrizione annullata",
        "Non riceverai più email di questo tipo da {}.",
        "I dati di questo messaggio sono stati eliminati, quindi non conosciamo più il tuo "
        "indirizzo. Usa il link di un messaggio più recente o scrivi al mittente.",
    ),
    "pt": PageWords(
        "Cancelar inscrição",
        "Inscrição cancelada",
        "Você não receberá mais e-mails deste tipo de {}.",
        "Os dados desta mensagem foram apagados, por isso não sabemos mais o seu endereço. "
        "Use o link de uma mensagem mais recente ou escreva ao remetente.",
    ),
    "nl": PageWords(
        "Afmelden",
        "U bent afgemeld",
        "U ontvangt dit soort e-mail niet meer van {}.",
        "De gegevens van dit bericht zijn verwijderd, dus we kennen uw adres niet meer. "
        "Gebruik de link in een recenter bericht of schrijf de afzender.",
    ),
    "pl": PageWords(
        "Wypisz się",
        "Wypisano z listy",
        "Nie otrzymasz już wiadomości tego rodzaju od {}.",
        "Dane tej wiadomości zostały usunięte, więc nie znamy już Twojego adresu. "
        "Użyj linku z nowszej wiadomości lub napisz do nadawcy.",
    ),
    "ja": PageWords(
        "配信を停止する",
        "配信を停止しました",
        "今後、{} からこの種類のメールは届きません。",
        "このメールの記録は削除されたため、宛先アドレスを確認できません。"
        "新しいメールのリンクを使うか、送信者にご連絡ください。",
    ),
    "zh": PageWords(
        "退订",
        "您已退订",
        "您将不再收到来自 {} 的此类邮件。",
        "此邮件的记录已被删除，我们无法得知您的地址。请使用较新邮件中的链接，或联系发件人。",
    ),
}
