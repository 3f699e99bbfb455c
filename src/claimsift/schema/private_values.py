"""Detection of private columns by their values."""

import re

from claimsift.schema.column_profile import ColumnProfile
from claimsift.schema.name_heuristics import (
    PERSON_PATTERN,
    RELATED_PERSON_PATTERN,
    ColumnNameCategory,
    get_name_stem,
)

_SURNAMES = (
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何高林罗郑梁谢宋唐许韩冯邓曹彭曾肖田董袁潘于蒋蔡余杜叶程苏魏吕丁任沈"
    "姚卢姜崔钟谭陆汪范金石廖贾夏韦付方白邹孟熊秦邱江尹薛闫段雷侯龙史陶黎贺顾毛郝龚邵万钱严覃武戴莫孔向汤"
)
_RESIDENT_ID = r"^[1-8]\d{5}(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d{4}[\dx]$"  # Chinese
_CONTACT = (
    r"^[^@\s]+@[^@\s]+\.\w+$"  # e-mail
    r"|^\d{3}-\d{2}-\d{4}$"  # US social security number
    r"|^1[3-9]\d{9}$|^\+\d[\d ()-]{8,}$|^(1[-. ])?\(?\d{3}[-.) ] ?\d{3}[-. ]\d{4}$"  # telephone
    r"|^\d+ [\w .]+ (st|street|ave|avenue|rd|road|dr|drive|ln|lane|blvd|way)\b|[路街巷]\d+号"
)
_RACE_OR_RELIGION = (
    r"^(asian|hispanic|latino|caucasian|(black or )?african.american|汉族?|回族"
    r"|christian|catholic|protestant|muslim|islam|jewish|hindu|buddhist|佛教|基督教|伊斯兰教)$"
)
_FULL_NAME = r"^(dr\.? )?\p{L}[\p{L}'-]+,?( \p{L}\.?)? \p{L}[\p{L}'-]+$"
# Under a person's column name, also `SMITH,JOHN A`, `Smith^John` and `Mary Ann de la Cruz Jr.`.
_NAME_WORD = r"\p{L}[\p{L}'’.-]*"
_MULTIWORD_NAME = rf"^{_NAME_WORD}([ ,^]+{_NAME_WORD}){{1,5}}$"
_MAX_FLAG_VALUES = 5


def has_private_values(column: ColumnProfile) -> bool:
    """Detect personal names, national ids, contact details, race and religion."""
    if column.sample.dtype.is_float() and not column.is_integral:
        return False
    if (
        column.get_match_fraction(_RESIDENT_ID) > 0.5
        and column.category is not ColumnNameCategory.RECORD
    ):
        return True
    if column.numbers is not None:
        return (
            column.category is ColumnNameCategory.NONE
            and column.is_integral
            and column.get_match_fraction(_CONTACT) > 0.9
        )
    if (
        column.get_match_fraction(_CONTACT) > 0.5
        or column.get_match_fraction(_RACE_OR_RELIGION) > 0.1
    ):
        return column.category not in (
            ColumnNameCategory.CODE,
            ColumnNameCategory.RECORD,
            ColumnNameCategory.REFERENCE,
        )
    return _has_person_names(column)


def _has_person_names(column: ColumnProfile) -> bool:
    """Detect names by their values. The column's name determines how strict the pattern is."""
    stem = get_name_stem(column.name)
    if column.category is ColumnNameCategory.PARTY and re.search(f"({PERSON_PATTERN})$", stem):
        pattern = _MULTIWORD_NAME
    elif column.category is not ColumnNameCategory.NONE:
        return False
    elif re.search(f"({RELATED_PERSON_PATTERN})$", stem):
        is_flag = column.distinct_count <= _MAX_FLAG_VALUES
        pattern = _MULTIWORD_NAME if is_flag else f"{_MULTIWORD_NAME}|^{_NAME_WORD}$"
    elif column.distinct_count > max(20, min(column.sample_size / 5, 300)):
        pattern = _FULL_NAME
    else:
        return False
    return column.get_match_fraction(rf"{pattern}|^[{_SURNAMES}]\p{{Han}}{{1,2}}$") > 0.7
