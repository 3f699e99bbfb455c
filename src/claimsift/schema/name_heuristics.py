"""Classification of columns by their English or Chinese names.

The patterns match the result of `get_name_stem`, which has no case or word separators, so that
CLAIMID and claim_id are classified like ClaimID.
"""

import re
from enum import Enum, auto
from functools import lru_cache

from claimsift.schema.column_names import normalize_name
from claimsift.schema.roles import LINE_NAME_PATTERN


class ColumnNameCategory(Enum):
    NONE = auto()
    ROW_NUMBER = auto()
    PRIVATE = auto()
    LABEL = auto()
    NOTE = auto()
    LINE = auto()
    RECORD = auto()  # ClaimID
    REFERENCE = auto()  # InvoiceNo: identifies a record, but a duplicate is informative
    KEY = auto()  # ID, or any other name with an identifier suffix
    PARTY_KEY = auto()  # MemberID
    PARTY = auto()  # Physician: an entity, or a count in an aggregated table
    CODE = auto()  # DiagnosisCode
    CATEGORY = auto()  # State
    DATE = auto()
    TIME = auto()
    AMOUNT = auto()
    NUMBER = auto()


PARTY_CATEGORIES = (ColumnNameCategory.PARTY_KEY, ColumnNameCategory.PARTY)


_KEY = r"(?<!pa)(?<!val)(?<!flu)(?<!ac)(?<!medica)(?<!lip)(?<!cov)id|uuid|key|no|nr|num|nbr|number"
_KEY_END = rf"({_KEY}|identifier|编号|号码|号)$"
PERSON_PATTERN = (
    r"member|mbr|^mem|bene|beneficiary|patient|^pat|^pt|subscriber|insured|enrollee|claimant"
    r"|person|customer|cust|client|user|applicant|borrower|holder|employee|^emp|physician|physn"
    r"|doctor|surgeon|prescriber|agent|broker|adjuster|^rep|manager|mgr|salesperson|driver|owner"
    r"|recipient|^recip|患者|病人|参保人|个人|人员|会员|客户|用户|医生|医师|员工"
)
# Unlike `PERSON_PATTERN`, these do not make a column an entity: `Spouse` may be a yes/no flag.
RELATED_PERSON_PATTERN = (
    r"guarantor|guar|spouse|dependent|dependant|guardian|mother|father|nextofkin|caregiver"
    r"|emergencycontact|contactperson|responsibleparty|担保人|监护人|配偶"
)
_ORGANIZATION = (
    r"hospital|facility|clinic|pharmacy|vendor|supplier|merchant|payee|seller|store|employer"
    r"|医院|机构|药店|供应商|商户"
)
_PARTY = (
    rf"{PERSON_PATTERN}|{_ORGANIZATION}|provider|prvdr|prov|npi|account|acct|card"
    r"|^policy|device|terminal"
    r"|^(attending|referring|rendering|hicn|mbi)"
    r"|desynpuf|^mrn|^cc|医保|卡|账户|帐户|保单"
)
_CODED_CONCEPT = (
    r"drug|med|medicine|medication|generic|brand|product|item|service|procedure|proc|diagnosis|diag"
    r"|dx|disease|test|dept|department|specialty|plan|category|type|group|class|role|job|payer"
    r"|state|county|city|country|region|branch|model|make|unit|program|status|code|day|month|fill"
)

# What the member or another payer pays, by a column's whole name.
COST_SHARING_NAME = re.compile(
    r"deduct|ddctbl|(\b|_)(ded|oop|cob|tpl)(\b|_)|co.?pay|coins|pocket|third.?party|自付|自费|起付"
    r"|((?<!in)(?<!out)patient|ptnt|member|mbr|bene(?!fit)|(\b|_)(pat|pt)(\b|_))"
    r".*(pay|paid|py?mt|pd|resp|share|liab|portion)"
    r"|paid.?by.?(patient|member)|(other|oth|prmry).?(pay[eo]r|pyr|ins)",
    re.I,
)
# The name of a column with the billing code of a line.
SERVICE_CODE_PATTERN = (
    r"(hcpcs|cpt\d?|proc|procedure|ndc|revenue(center)?|revcntr)(code|cd)?(?<!revenue)$"
    r"|(service|svc|rev)(code|cd)$"
)
_CLAIM_KEY = r"((claim|clm)(control|cntl|ctrl)?(id|no|nr|num|nbr|number|key|ref)?|icn|tcn|dcn)$"
ORIGINAL_CLAIM_PATTERN = (
    r"^(orig(inal)?|prev(ious)?|prior|parent|replace[ds]|adj(usted|usts)?(from)?|reverse[ds])"
    rf"{_CLAIM_KEY}|^(claim|clm)(id)?orig(inal)?(id)?$"
)
PAYER_CLAIM_PATTERN = rf"^pay[eo]r{_CLAIM_KEY}"
FREQUENCY_CODE_PATTERN = (
    r"^(claim|clm)?(bill)?freq(uency)?(type)?(code|cd)$"
    r"|(claim|clm|bill)freq(uency)?$|adj(ustment|smt)?(type|ind|indicator)(code|cd)?$"
)
# A bill type ends with the frequency code.
BILL_TYPE_PATTERN = r"^(claim|clm)?(billtype|typeofbill|tob)(code|cd)?$"
STATUS_PATTERN = (
    r"^(claim|clm|line|claimline|detail|dtl|payment|adjudication)?(status|stat|stus|sts)"
    r"\d*(code|cd)?$"
)

_ANY_PERSON = f"{PERSON_PATTERN}|{RELATED_PERSON_PATTERN}"
_VALUE_SUFFIX = r"(no|nr|num|nbr|number|id|text|txt|value|hash|masked)?$"
_PERSONAL_NAME = (
    r"(姓名|名字|用户名)$|^(姓|名|first|last)$|surname|forename|maiden|middleinit"
    rf"|(first|frst|fst|last|lst|given|family|middle|mid|mdl|full|{_ANY_PERSON})nme?$"
    r"|(name|nm)(first|last|middle|given|family|full)$"
    rf"|(first|last|given|middle|full|{_ANY_PERSON})name(text|txt|display|suffix|prefix)$"
    rf"|({_ANY_PERSON})(first|last|middle|initials?|[fl]nm)$"
)
_CONTACT = (
    rf"(e?mail|phone|(?<!auto)mobile|fax)(addr|address|home|work|cell|mobile|primary)?{_VALUE_SUFFIX}"
    rf"|(^|home|work|{_ANY_PERSON})(tel|cell|phn)(no|num|nbr|number)?$"
    r"|(address|addr|street)(line|ln)?(text|txt)?$|^contact(no|number|info|details)?$"
    r"|电话|手机|邮箱|邮件|地址|住址|联系方式|联系人"
)
_NATIONAL_ID = (
    rf"^ssn|ssn(last(four)?)?$|({_ANY_PERSON})ssn|soc(ial)?sec(urity)?{_VALUE_SUFFIX}"
    r"|national(id|insurance)|passport|^nino?$|aadhaar"
    rf"|(idcard|identitycard|drivers?lic(en[sc]e)?){_VALUE_SUFFIX}"
    rf"|({_ANY_PERSON})(tax(id|no|number)|i?tin)$|身份证|证件号|护照|社会保障号"
)
_PROTECTED = (
    rf"((?<![tgb])|{_ANY_PERSON})race(cd|code|group|desc|description|cat|category|type|id)?$|^race"
    r"|racial|ethnic|ethncty|hispanic|latin[ox]$|ancestry|religio|^faith$"
    r"|nationality|nationalorigin|citizenship|immigration|(country|place)ofbirth|birth(country|place)"
    r"|sex(ual)?orient|genderidentity|marital"
    rf"|(^|preferred|primary|spoken|{_ANY_PERSON})lang(uage)?(cd|code|desc|preference)?$"
    r"|国籍|民族|种族|宗教|信仰|婚姻"
)
# These count only as whole words, because they also occur in `TraceNumber` or `Method`.
_PRIVATE_WORDS = frozenset(
    {"race", "eth", "ethn", "relig", "tribe", "tribal", "caste", "ssn", "itin"}
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

# The first match wins.
_PATTERNS = {
    ColumnNameCategory.ROW_NUMBER: r"^(unnamed|index|idx|indexlevel"
    r"|row(no|nr|num|number|id|names?)?|sno|srno|no|序号)?$",
    ColumnNameCategory.PRIVATE: f"{_PERSONAL_NAME}|{_CONTACT}|{_NATIONAL_ID}|{_PROTECTED}",
    ColumnNameCategory.LABEL: r"fraud|anomal(y|ous)$|outlier$|^(is|true|class|"
    r"target)?label$|^(class|target|y)$"
    r"|^verdict$|^insp(ection)?$|^groundtruth$|^(is)?suspicious$|标签|欺诈|骗保|违规$|是否异常",
    ColumnNameCategory.NOTE: r"(notes?|comments?|remarks?|memo|narrative)$|^(reasons|"
    r"unreadcells)$|备注",
    ColumnNameCategory.LINE: LINE_NAME_PATTERN.pattern,
    ColumnNameCategory.DATE: r"(?<!up)(?<!candi)(?<!man)(?<!to)date$|^date|"
    r"^(last)?update$|dt$|dob$|dod$"
    r"|^(from|to)?dos$|birthday$|^(born|birth|death|died)$|日期|生日|年月",
    ColumnNameCategory.TIME: r"(?<!over)(time|timestamp)$|^ts$|(created|updated|posted|"
    r"submitted)(at|on)?$|时间",
    ColumnNameCategory.NUMBER: r"(?<!ac)(?<!dis)count$|cnt$|^(num|number|no|nbr)of|"
    r"^num(?!ber$)|qty|quant|units"
    r"|days|months|years|hours|minutes|^age(?!n)|duration|lengthof|^los$"
    r"|(patient|member|mbr|bene|subscriber|recipient|^pat|^pt)age$"
    r"|(ratio|rate|pct|percent|score|rating|weight|height)$|annual|income|salary"
    r"|数$|数量|次数|天数|年龄|比例|率$",
    ColumnNameCategory.RECORD: r"(claim|clm|record|rec|transaction|trans|txn|tx|"
    r"encounter|application|case|event"
    rf"|payment|loan)(control)?({_KEY}|ref|reference)$"
    r"|^(claim|uuid|guid|icn|tcn|dcn)$|流水号|(理赔|结算|记录|单据|交易|申请)单?(编号|号|id)$",
    ColumnNameCategory.REFERENCE: r"(invoice|^inv|order|receipt|voucher|document|^doc|"
    r"check|cheque|bill|visit"
    rf"|ref|reference|auth|authorization|rx|发票|订单|处方|就诊|住院|门诊){_KEY_END}"
    r"|^(invoice|ref|reference)$",
    ColumnNameCategory.PARTY_KEY: rf"({_PARTY}|policy)({_KEY_END}|(code|cd|编码|代码)$)|npi$|^mrn$",
    ColumnNameCategory.CODE: r"(code|cd|编码|代码)$|(^|[^a-z])(dx|px)|dx$|^(sku|mcc|tob|apc|"
    r"gpi|gcn|daw)$|zip$"
    r"|(claim|clm|bill)freq$|taxonomy$|(cost|profit|revenue)cent(er|re)$"
    r"|^(?>.*(icd|cpt|hcpcs|drg|ndc))(?!.*(amount|amt|cost|price|charge|pay|paid|fee))"
    rf"|({_CODED_CONCEPT}|prod|rev|modifier|商品|药品|项目|疾病|诊断|科室){_KEY_END}",
    ColumnNameCategory.KEY: _KEY_END,
    ColumnNameCategory.CATEGORY: r"(type|category|class|group|status|flag|indicator|ind|"
    r"gender|sex|state|county"
    r"|region|country|city|specialty|speciality|dept|department|plan|diagnosis|diag|procedure|proc"
    r"|modifier|(^|cpt|proc)mod|product|prod|item|drug|service|pos|channel|method|currency|reason"
    r"|类型|类别|性别|状态|科室|诊断|项目|药品|地区|等级|(?<!医院)(?<!机构)名称)$"
    rf"|({_CODED_CONCEPT})name$",
    ColumnNameCategory.AMOUNT: r"amount|amn?t|paid|pay(ment)?$|pmt|price|cost|"
    r"(?<!dis)charge|chrg|fees?$|billed"
    r"|chgs?$|^(coins|ded)$"
    r"|allowed|reimburse|deduct[ia]ble|coinsurance|premium|balance|revenue|spend|expense"
    r"|^((total)?claimed|val|value|total|sum|net|gross|debit|credit|sales)$"
    r"|金额|费用|价格|单价|总额|支付|报销|自付|费$|款$",
    ColumnNameCategory.PARTY: rf"({_PARTY})$|({_ORGANIZATION})(name|名称)$",
}
_COMPILED_PATTERNS = {category: re.compile(pattern) for category, pattern in _PATTERNS.items()}
_NAME_FIELD = re.compile(r"name$|^name(?!orig|dest)")

# A key whose name starts with a party, such as BENE_MBI_ID or MemberUniqueKey.
_QUALIFIED_PARTY_KEY = re.compile(
    r"^(member|mbr|bene(?!fit)|beneficiary|patient|subscriber|provider|prvdr)"
    r"(mbi|hicn?|uniq(ue)?|alt|master|src|source|sk|ext(ernal)?|internal|medicaid|medicare)"
)

_POSSIBLE_DATE = re.compile(
    r"start|begin|^(claim|clm|service|svc|stay)?(end|from|to|thru|through|until)$|admi|discharg"
    r"|received|filled|^(day|when|datum|fecha)$|开始|结束|入院|出院"
)
_NEVER_TIME = re.compile(r"birth|born|dob$|death|dod$|died|expir|hire|出生|生日|死亡")
_TIME_RANKS = [
    re.compile(r"^(?>.*?(claim|clm|service|svc|srvc)).*(start|from|begin)|^dos$"),
    re.compile(
        r"^(date|time|timestamp|datetime|日期|时间)$|service(date|dt)|dateofservice|就诊|交易"
    ),
    re.compile(r"trans|txn|visit|claim|clm|event|order|invoice|fill|admi|入院|发生|结算"),
]
_LATER_EVENT = re.compile(
    r"end|thru|through|disch|paid|due|updat|process|receiv|todate|todt|出院|结束"
)


def get_name_stem(name: str) -> str:
    """Normalize `name` and strip a trailing unit or number, so that `Dx_1` equals `Dx_2`."""
    return normalize_name(re.sub(r"(?<=.)[(（\[][^(（\[]*[)）\]]\s*$", "", name)).rstrip(
        "0123456789"
    )


@lru_cache(maxsize=4096)
def categorize_name(name: str) -> ColumnNameCategory:
    stem = get_name_stem(name)
    if not stem and name.strip() not in ("", "#"):
        return ColumnNameCategory.NONE
    if not _PRIVATE_WORDS.isdisjoint(map(str.lower, _WORD.findall(name))):
        return ColumnNameCategory.PRIVATE
    category = next(
        (category for category, pattern in _COMPILED_PATTERNS.items() if pattern.search(stem)),
        ColumnNameCategory.NONE,
    )
    if category is ColumnNameCategory.KEY and _QUALIFIED_PARTY_KEY.search(stem):
        return ColumnNameCategory.PARTY_KEY
    # A "name" column holds personal names unless it matches one of these categories.
    is_personal = _NAME_FIELD.search(stem) and category not in (
        ColumnNameCategory.CATEGORY,
        ColumnNameCategory.PARTY,
        ColumnNameCategory.ROW_NUMBER,
    )
    return ColumnNameCategory.PRIVATE if is_personal else category


def is_row_number(name: str) -> bool:
    return categorize_name(name) is ColumnNameCategory.ROW_NUMBER


def is_possible_date_name(name: str) -> bool:
    """Match names such as `Start` and `From`, used for dates but also positions and accounts."""
    return bool(_POSSIBLE_DATE.search(get_name_stem(name)))


def get_time_rank(name: str) -> int | None:
    """Rank a date column's name as the record's time: 0 is best, and None is ineligible."""
    stem = get_name_stem(name)
    if _NEVER_TIME.search(stem):
        return None
    if _LATER_EVENT.search(stem):
        return len(_TIME_RANKS) + 1
    return next(
        (rank for rank, pattern in enumerate(_TIME_RANKS) if pattern.search(stem)), len(_TIME_RANKS)
    )
