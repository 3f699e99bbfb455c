"""The functions that a rule may call."""

# The parameters of each function: (t)ext, (n)umber, (d)ate, a constant (T)ext or (I)nteger, or
# `*` for up to 20 values of one type. Those after `|` are optional. None can fail on a value.
FUNCTIONS = {
    **dict.fromkeys(["ABS", "CEIL", "CEILING", "FLOOR", "SIGN"], "n"),
    **dict.fromkeys(["CBRT", "EXP", "LN", "LOG10", "LOG1P", "LOG2", "SQRT"], "n"),
    **dict.fromkeys(["ROUND", "TRUNC"], "n|I"),
    **dict.fromkeys(["LOG", "MOD", "POW", "POWER"], "nn"),
    **dict.fromkeys(["CHAR_LENGTH", "CHARACTER_LENGTH", "LENGTH", "OCTET_LENGTH"], "t"),
    **dict.fromkeys(["INITCAP", "LOWER", "REVERSE", "UPPER"], "t"),
    **dict.fromkeys(["LTRIM", "RTRIM", "TRIM"], "t|T"),
    **dict.fromkeys(["LPAD", "RPAD"], "tI|T"),
    **dict.fromkeys(["LEFT", "RIGHT"], "tI"),
    **dict.fromkeys(["SUBSTR", "SUBSTRING"], "tI|I"),
    **dict.fromkeys(["ENDS_WITH", "STARTS_WITH"], "tt"),
    **dict.fromkeys(["STRPOS", "STRPTIME"], "tT"),
    **dict.fromkeys(["DAY", "HOUR", "MINUTE", "MONTH", "QUARTER", "WEEK", "YEAR"], "d"),
    **dict.fromkeys(["DAYOFMONTH", "DAYOFWEEK", "DAYOFYEAR"], "d"),
    **dict.fromkeys(["DATE_PART", "DATE_TRUNC"], "Td"),
    **dict.fromkeys(["DATE_DIFF", "DATEDIFF"], "Tdd"),
    **dict.fromkeys(["COALESCE", "GREATEST", "IFNULL", "LEAST", "NULLIF"], "*"),
    **dict.fromkeys(["CONCAT", "CONCAT_WS"], "*"),
    "DATE": "d|T",
    "REGEXP_EXTRACT": "tT|I",
    "REGEXP_LIKE": "tT|T",
    "REGEXP_REPLACE": "tTT|T",
    "STRFTIME": "dT",
    "REPLACE": "tTT",
    "SPLIT_PART": "tTI",
}
