"""What marks a column as sensitive: its name, its comment or its values."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kingbase_mcp.policy.rules import Treatment


class Category(NamedTuple):
    label: str
    treatment: Treatment
    names: str
    """Matches the last words of a name, in lower case with underscores between."""
    comments: str
    """Matches the end of a comment's first clause, in Chinese. English ones are read as names."""
    fits: Callable[[str], object] | None = None
    """Whether a value is one."""
    types: tuple[str, ...] = ("text",)


def _is_id_card(value: str) -> bool:
    """China's resident number: a region, a date of birth, a serial number and an ISO 7064 check digit."""
    if not re.fullmatch(r"[1-9]\d{5}(19|20)\d\d[01]\d[0-3]\d{4}[\dXx]", value, re.ASCII):
        return False
    digits = [10 if digit in "Xx" else int(digit) for digit in reversed(value)]
    return sum(digit << place for place, digit in enumerate(digits)) % 11 == 1


def _is_bank_card(value: str) -> bool:
    number = re.sub("[ -]", "", value)
    if not re.fullmatch(r"[2-69]\d{14,18}", number, re.ASCII):
        return False
    doubled = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(number)))
    return sum(sum(divmod(each, 10)) for each in doubled) % 10 == 0


_TEXT_OR_NUMBER = ("text", "number")
_PERSON = "(real|true|full|first|last|middle|given|family|maiden|legal|contact|recipient|receiver|consignee)"

CATEGORIES = (
    Category(
        "password",
        "hide",
        r"\w*(passw(or)?d|pwd|passphrase)|pass_(hash|crypt)|(user|login|db|smtp)_pass|salt",
        "密码|口令|盐值?",
        re.compile(
            r"\$(2[abxy]?|argon2\w*|scrypt|pbkdf2[\w-]*|[156y])\$.{20}|pbkdf2[_:]sha|\{(bcrypt|SSHA)\}"
        ).match,
        ("text", "bytes"),
    ),
    Category(
        "secret",
        "hide",
        r"\w*(secret|token)|credentials?|(secret|access|api|app|private|signing|encryption|session|mac|hmac)_?key"
        r"|(access|auth|authorization|recovery|backup|verification|otp)_codes?|cv[vc]",
        "[密秘私]钥|令牌|授权码|验证码",
        re.compile(
            r"eyJ[\w-]{8,}\.eyJ|-----BEGIN [A-Z ]*PRIVATE KEY|AKIA[A-Z0-9]{16}|\w+://[^/:@\s]+:[^/@\s]+@"
        ).match,
        ("text", "bytes"),
    ),
    Category(
        "ID card",
        "id_card",
        r"id_?card|identity_card|id_?(no|number)|national_?id|ssn|social_security|passport|sfzh?m?|zjhm",
        "身份证|证件号|护照|社保号",
        _is_id_card,
        _TEXT_OR_NUMBER,
    ),
    Category(
        "bank card",
        "card",
        r"(bank|credit|debit)_?card|card_?(no|num|number)|bank_?(account|acct)|iban|yhkh",
        "银行卡|信用卡|银行[账帐][号户]|卡号",
        _is_bank_card,
        _TEXT_OR_NUMBER,
    ),
    Category(
        "phone",
        "phone",
        r"(tele|cell|mobile)?phone|mobile|tel|fax|msisdn|sjhm?|lxdh",
        "手机|电话|联系方式",
        re.compile(r"(\+?86[ -]?)?1[3-9]\d{9}|\+[1-9][\d -]{8,16}", re.ASCII).fullmatch,
        _TEXT_OR_NUMBER,
    ),
    Category(
        "e-mail",
        "email",
        r"e?_?mail(_?addr(ess)?)?",
        "邮箱(地址)?|电子邮件|邮件地址",
        re.compile(r"[\w.+-]+@[\w-]+(\.[\w-]+)+").fullmatch,
    ),
    Category(
        "pay",
        "null",
        r"(salary|salaries|wages?|(base|gross|net|hourly|monthly|annual)_(pay|income)|pay_rate|gongzi)(_amount)?",
        "工资|薪[资酬水金]|[月年底时]薪|奖金",
        types=_TEXT_OR_NUMBER,
    ),
    Category("name", "name", rf"{_PERSON}_?(user_)?name|surname|consignee", "姓名|联系人|收[货件]人(名称)?"),
    Category(
        "address",
        "full",
        r"^address(_?line|_detail)?|(home|street|postal|billing|shipping|mailing|detail|receiver)_?addr(ess)?|street",
        "住址|(家庭|收货|详细|通讯|联系|居住)地址",
    ),
)

_SUFFIX = r"(_?(no|num|number|hash|digest|encrypted|enc|cipher(text)?|value|\d))*"
_QUESTION = re.compile(r"^(is|has|show|use|allow|enable|need|require)_|是否")
_TYPES = {
    "other": r"bool|date|time|interval|smallint|tinyint|char(acter)?( varying)?\([1-4]\)",
    "text": r"char|text|clob|string|json|^$",
    "number": r"int|num|dec|real|double|float|money",
    "bytes": r"bytea|blob|binary",
}
LEAST_SHARE = 0.5
LEAST_NUMBERS, LEAST_SHARE_OF_NUMBERS = 5, 0.9
"""One number in ten passes a check digit by chance, and an id may look like a mobile number."""


def type_group(sql_type: str) -> str:
    """`text`, `number`, `bytes` or `other`. A type that is not known, such as a domain, may hold text."""
    return next((group for group, words in _TYPES.items() if re.search(words, sql_type.lower())), "text")


def by_name(name: str, group: str) -> Category | None:
    words = re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()
    if _QUESTION.search(words):
        return None
    for category in CATEGORIES:
        pattern = rf"(^|_)({category.names}){_SUFFIX}$|({category.comments})(号码?)?$"
        if group in category.types and re.search(pattern, words):
            return category
    return None


def by_comment(comment: str, group: str) -> Category | None:
    """Only a short first clause says what the column is. The rest may mention anything."""
    clause = re.split(r"[(（,，:：;；.。\n]", comment.strip(), maxsplit=1)[0]
    return by_name(clause, group) if len(clause) <= 30 else None


def by_values(values: Sequence[str], group: str) -> Category | None:
    values = [value.strip() for value in values if value.strip()]
    is_number = group == "number"
    if len(values) < (LEAST_NUMBERS if is_number else 1):
        return None
    for category in CATEGORIES:
        if category.fits and group in category.types:
            share = sum(bool(category.fits(value)) for value in values) / len(values)
            # A single credential is reason enough.
            if share and (
                category.treatment == "hide"
                or share >= (LEAST_SHARE_OF_NUMBERS if is_number else LEAST_SHARE)
            ):
                return category
    return None
