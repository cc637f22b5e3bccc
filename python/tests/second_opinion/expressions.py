"""The expressions of each type. `<int>` stands for any expression of that type.

After `|` comes DuckDB's spelling, where a convention in docs/sql.md needs another.
"""

ZONES = ["'UTC'", "'America/New_York'", "'Asia/Kolkata'"]
SPANS = ["1 day", "24 hours", "36 hours", "2 days", "30 days", "1 month", "45 days", "-90 minutes"]

CONSTANTS = {
    "int": ["0", "1", "2", "3", "(-1)", "10"],
    "double": ["0.5e0", "1.25e0", "(-2e0)", "100e0"],
    "decimal": [
        "CAST(0.1 AS DECIMAL(5, 2))",
        "CAST(1.005 AS DECIMAL(6, 2))",
        "CAST(2 AS DECIMAL(4, 1))",
    ],
    "wide": [
        "123456789012345678901",
        "CAST(1234567890123456.78 AS DECIMAL(30, 4))",
        "CAST(0.1 AS DECIMAL(30, 4))",
    ],
    "text": ["''", "'a'", "'eu'", "'Ab c'", "'é'"],
    "bool": ["true", "false"],
    "date": ["DATE '2024-03-09'", "DATE '2024-02-29'", "DATE '2025-01-31'"],
    "time": ["TIMESTAMP '2024-03-09 23:30:15'", "TIMESTAMP '2024-03-10 12:00:00'"],
    "instant": ["TIMESTAMPTZ '2024-03-09 04:30:15+00'", "TIMESTAMPTZ '2024-03-10 12:00:00'"],
    "span": [f"INTERVAL '{span}'" for span in SPANS],
    "list": ["[1, 2]", "[3]"],
    # These are only ever constants.
    "number": ["0.1", "1.25", "19.99", "1234.56", "1234567890123456.78", "123456789012345678901"],
    "step": [f"INTERVAL '{span}'" for span in SPANS],
    "zone": ZONES,
    "op": ["=", "<>", "<", "<=", ">", ">="],
    "not": ["", "NOT "],
    "start": ["1", "2", "0", "-1", "-4", "-9"],
    "count": ["0", "1", "2", "5"],
    "pattern": ["'a%'", "'%b%'", "'_'", "'%'", "'A_ c'"],
    "day_field": ["year", "month", "day", "quarter", "dow", "doy", "week"],
    "time_field": ["day", "hour", "minute"],
    "unit": ["'year'", "'month'", "'week'", "'day'", "'hour'"],
    "day_text": ["'2024-03-09'", "'2024-03-10'"],
}

TYPES = [
    "int",
    "double",
    "decimal",
    "wide",
    "text",
    "bool",
    "date",
    "time",
    "instant",
    "span",
    "list",
]

# `<T>` is the expression's own type.
OF_ANY_TYPE = {
    "nulls": ["coalesce(<T>, <T>)", "nullif(<T>, <T>)", "CASE WHEN <bool> THEN <T> END"],
    "case": ["CASE WHEN <bool> THEN <T> ELSE <T> END", "CASE <U> WHEN <U> THEN <T> ELSE <T> END"],
    "comparisons": ["greatest(<T>, <T>)", "least(<T>, <T>)"],
    "lists": ["[<T>, <T>][2]", "({{'a': <T>, 'b': 1}})['a']"],
}

# `<U>` is one type, the same throughout.
FORMS = {
    "bool": {
        "comparisons": [
            "(<U> <op> <U>)",
            "(<U> <op> <U>)",
            "(<U> <not>BETWEEN <U> AND <U>)",
            "(<U> <not>IN (<U>, <U>))",
            "(<int> <op> <double>)",
            "(<int> <not>IN (1, 2, 3, 9, 10))",
            "(<U> <not>IN (<U>, <U>, <U>, <U>, <U>))",
        ],
        "logic": ["(<bool> AND <bool>)", "(<bool> OR <bool>)", "(NOT <bool>)"],
        "nulls": [
            "(<U> IS <not>NULL)",
            "(<U> IS <not>DISTINCT FROM <U>)",
            "(<bool> IS <not>TRUE)",
            "(<int> <not>IN (1, NULL))",
        ],
        "decimals": ["(<decimal> <op> <double>)", "(<decimal> <op> <int>)"],
        "long constants": ["(<wide> <op> <number>)", "(<decimal> <not>IN (<number>, <number>))"],
        "text": [
            "(<text> <not>LIKE <pattern>)",
            "(<text> ILIKE <pattern>)",
            "starts_with(<text>, <text>)",
            "(<text> <not>LIKE <text>)",
            "contains(<text>, <text>)",
            "ends_with(<text>, <text>)",
        ],
        "dates": ["(<date> <op> <time>)", "(<date> <op> <day_text>)", "(<time> <op> <day_text>)"],
        "zones": [
            "(<instant> <op> <time>)",
            "(<instant> <op> <day_text>)",
            "(<instant> <op> <date>)",
        ],
        "intervals": ["(<span> <op> <span>)"],
        "lists": [
            "array_has(<list>, <count>)",
            "(<list> <op> <list>)",
            "(<int> = ANY (coalesce(<list>, [1])))",
        ],
    },
    "int": {
        "arithmetic": [
            "(<int> + <int>)",
            "(<int> - <int>)",
            "(<int> * <int>)",
            "(<int> / nullif(<int>, 0))",
            "(<int> % nullif(<int>, 0))",
            "abs(<int>)",
            "(<int> & <int>)",
            "(- <int>)",
        ],
        "casts": [
            "CAST(<double> AS BIGINT)|CAST(trunc({}) AS BIGINT)",
            "CAST(<decimal> AS BIGINT)|CAST(trunc({}) AS BIGINT)",
            "CAST(<bool> AS INT)",
            "TRY_CAST(<text> AS INT)",
        ],
        "text": [
            "length(<text>)",
            "strpos(<text>, <text>)",
            "position(<text> IN <text>)",
            "ascii(<text>)",
        ],
        "dates": [
            "extract(<day_field> FROM <date>)",
            "extract(<time_field> FROM <time>)",
            "(<date> - <date>)",
        ],
        "zones": ["extract(<time_field> FROM <instant>)"],
        "intervals": [
            "extract(<time_field> FROM (<time> - <time>))",
            # As in PostgreSQL, a difference's days have 24 hours, whatever the clocks did.
            "extract(<time_field> FROM (<instant> - <instant>))"
            "|extract({} FROM (({}) AT TIME ZONE 'UTC' - ({}) AT TIME ZONE 'UTC'))",
        ],
        "lists": [
            "(<list>)[<count>]",
            "(<list>)[-1]",
            "CAST(array_length(<list>) AS BIGINT)",
            "CAST(array_position(<list>, 1) AS BIGINT)",
        ],
    },
    "double": {
        "arithmetic": [
            "(<double> + <double>)",
            "(<double> * <int>)",
            "(<double> / 4)",
            "floor(<double> / nullif(<double>, 0))",
            "round(<double>)",
            "floor(<double>)",
            "ceil(<double>)",
            "trunc(<double>)",
            "(- <double>)",
            "(<double> % 2)",
            "round(<double>, 1)",
        ],
        "casts": ["CAST(<int> AS DOUBLE)"],
        "intervals": ["extract(epoch FROM (<time> - <time>))"],
        "zones": ["extract(epoch FROM <instant>)"],
    },
    "decimal": {
        "decimals": [
            "(<decimal> + <decimal>)",
            "(<decimal> - <int>)",
            "(<decimal> * <count>)",
            "round(<decimal>, 1)",
            "abs(<decimal>)",
            "floor(<decimal>)",
            "ceil(<decimal>)",
            "round(<decimal>)",
            "trunc(<decimal>)",
            "(- <decimal>)",
            "(<decimal> % 2)",
            "coalesce(<decimal>, 1234.56)",
        ],
        "casts": [
            "CAST(<int> AS DECIMAL(14, 2))",
            "CAST(<double> AS DECIMAL(16, 1))",
            "CAST(<decimal> AS DECIMAL(16, 1))",
        ],
    },
    "wide": {
        "long constants": ["CAST(<number> AS DECIMAL(30, 4))", "CAST(<decimal> AS DECIMAL(30, 4))"]
    },
    "text": {
        "text": [
            "(<text> || <text>)",
            "concat(<text>, <text>)",
            "concat_ws('-', <text>, <text>)",
            "upper(<text>)",
            "lower(<text>)",
            "trim(<text>)",
            "replace(<text>, <text>, <text>)",
            "left(<text>, <start>)",
            "right(<text>, <start>)",
            "lpad(<text>, <count>, 'x')",
            "split_part(<text>, ' ', 1)",
            "reverse(<text>)",
            "rtrim(<text>, 'a ')",
            "repeat(<text>, <count>)",
            "translate(<text>, 'ab', 'x')",
            "regexp_replace(<text>, '[a-c]', '.', 'g')",
            # As in PostgreSQL, a list of only NULLs gives an empty text.
            "array_to_string(<list>, ',')"
            "|CASE WHEN ({0}) IS NOT NULL THEN coalesce(array_to_string({0}, ','), '') END",
        ],
        "substrings": [
            "substr(<text>, <start>)",
            "substr(<text>, <start>, <count>)",
            "substr(<text>, <int>)",
        ],
        "casts": ["CAST(<int> AS VARCHAR)", "CAST(<date> AS VARCHAR)", "CAST(<bool> AS VARCHAR)"],
    },
    "date": {
        "dates": [
            "(<date> + <count>)",
            "(<date> - <count>)",
            "CAST(<time> AS DATE)",
            "CAST(date_trunc('month', <date>) AS DATE)",
            "CAST(CAST(<date> AS VARCHAR) AS DATE)",
            "CAST(<date> + INTERVAL '1 month' AS DATE)",
        ],
        "zones": ["CAST(<instant> AS DATE)"],
    },
    "time": {
        "dates": ["CAST(<date> AS TIMESTAMP)", "date_trunc(<unit>, <time>)"],
        "intervals": ["(<time> + <step>)", "(<time> - <step>)", "(<date> + INTERVAL '36 hours')"],
        "zones": ["(<instant> AT TIME ZONE <zone>)", "CAST(<instant> AS TIMESTAMP)"],
    },
    "instant": {
        "zones": [
            "(<time> AT TIME ZONE <zone>)",
            "CAST(<time> AS TIMESTAMPTZ)",
            "(<instant> + <step>)",
            "date_trunc(<unit>, <instant>)",
            "to_timestamp(1710000000)",
        ],
    },
    "span": {"intervals": ["(<time> - <time>)", "(<time> - <time>)", "(<span> + <span>)"]},
    "list": {
        "lists": [
            "[<int>, <int>]",
            "array_append(<list>, 7)",
            "array_reverse(<list>)",
            "array_slice(<list>, 1, 2)",
        ]
    },
}

AGGREGATES = {
    "int": ["count(*)", "count(<U>)", "count(DISTINCT <U>)", "sum(<int>)", "sum(DISTINCT <int>)"],
    "double": ["sum(<double>)", "median(<double>)"],
    "decimal": ["sum(<decimal>)"],
    "bool": ["bool_and(<bool>)", "bool_or(<bool>)"],
}

# Other engines' functions. Spark's and Athena's come with their meaning in DuckDB.
CONSTANTS |= {
    "small": ["0", "1", "2", "(-1)", "13"],
    "long_unit": ["year", "quarter", "month", "week", "day"],
    "any_unit": ["year", "quarter", "month", "week", "day", "hour", "minute", "second"],
    "date_call": ["year", "month", "day", "quarter", "week", "dayofyear", "isodow", "yearweek"],
    "time_call": ["hour", "minute", "second", "dayofmonth", "isoyear"],
    "c_format": ["'%Y-%m'", "'%d/%m/%y %H:%M:%S'", "'%a %-d %b, %I %p'", "'%j %G-%V %f'"],
    "regex": ["'[a-c]+'", "'^.'", "'\\d\\d'", "' '", "'z|é'"],
    "groups": ["'(x)?([a-z])'", "'(\\w)(\\w+)'", "'^(.*) (.*)$'"],
    "group": ["0", "1", "2"],
    "separator": ["' '", "'b'", "'0'"],
    "path": ["'$.n'", "'$.s'", "'s'", "'$.l[0]'", "'$.l[2]'", "'$.none'", "'$.n.deeper'"],
}
DOCUMENT = "to_json({{'n': <int>, 's': <text>, 'l': <list>}})"
NEW_FORMS = {
    "bool": {
        "patterns": [
            "regexp_matches(<text>, <regex>)",
            "regexp_full_match(<text>, <regex>)",
            "(<text> RLIKE <regex>)|regexp_matches({}, {})",
        ],
        "other functions": [
            "prefix(<text>, <text>)",
            "isfinite(<double>)",
            "isnull(<U>)|(({}) IS NULL)",
            "contains(<list>, <count>)",
        ],
    },
    "int": {
        "date functions": [
            "<date_call>(<date>)",
            "<date_call>(<instant>)",
            "<time_call>(<time>)",
            "<time_call>(<instant>)",
            "date_diff('day', <date>, <date>)",
            "datediff(<date>, <time>)|({} - CAST({} AS DATE))",
            "date_sub('<any_unit>', <time>, <time>)",
            "date_diff('month', date_trunc('month', <date>), date_trunc('month', <time>))",
            "date_diff('second', <instant>, <instant>)",
            "epoch_ms(<time>)",
            "epoch_us(<instant>)",
        ],
        "other functions": [
            "len(<text>)",
            "len(<list>)",
            "strlen(<text>)",
            "(<int> // nullif(<int>, 0))",
            "mod(<int>, 3)",
            "list_unique(<list>)",
            "list_min(<list>)",
            "element_at(<list>, 2)|({})[2]",
        ],
        "patterns": [
            "len(split(<text>, <separator>))",
            "len(string_split(<text>, <text>))",
            "len(regexp_extract_all(<text>, <regex>))",
        ],
        "json": [f"CAST(json_array_length({DOCUMENT}, '$.none') AS BIGINT)"],
    },
    "double": {"date functions": ["epoch(<time>)"], "other functions": ["ceiling(<double>)"]},
    "text": {
        "date functions": [
            "strftime(<time>, <c_format>)",
            "strftime(<instant>, <c_format>)",
            "strftime(<date>, <c_format>)",
            "date_format(<time>, 'yyyy-MM-dd HH:mm')|strftime({}, '%Y-%m-%d %H:%M')",
            "date_format(<time>, '%e %M %H:%i')|strftime({}, '%-d %B %H:%M')",
        ],
        "patterns": [
            "regexp_extract(<text>, <regex>)",
            "regexp_extract(<text>, <groups>, <group>)",
            "split(<text>, <separator>)[2]",
            "regexp_split_to_array(<text>, <regex>)[1]",
        ],
        "json": [f"({DOCUMENT} ->> <path>)", f"json_extract_string({DOCUMENT}, <path>)"],
        "other functions": ["ucase(<text>)", "sha1(<text>)"],
    },
    "date": {
        "date functions": [
            "date_add(<date>, <small>)",
            "last_day(<time>)",
            "add_months(<date>, <small>)|CAST({} + to_months({}) AS DATE)",
            "date_add('<long_unit>', <small>, <date>)|CAST({2} + {1} * INTERVAL '1 {0}' AS DATE)",
            "time_bucket(INTERVAL '1 week', <date>)",
        ]
    },
    "time": {
        "date functions": [
            "date_add(<time>, <step>)",
            "(<time> + INTERVAL (<small>) HOUR)",
            "(<time> - to_days(<small>))",
            "dateadd(<any_unit>, <small>, <time>)|({2} + {1} * INTERVAL '1 {0}')",
            "strptime(strftime(<time>, '%d.%m.%Y %H'), '%d.%m.%Y %H')",
            "try_strptime(<text>, '%Y-%m')",
            "time_bucket(INTERVAL '15 minutes', <time>)",
            "epoch_ms(epoch_ms(<time>))",
        ]
    },
    "list": {
        "lambdas": [
            "list_transform(<list>, lambda e: e + <count>)",
            "filter(<list>, e -> e <op> <count>)|list_filter({}, lambda e: e {} {})",
            "transform(<list>, e -> e * 2)|list_transform({}, lambda e: e * 2)",
        ]
    },
}
for sort, forms in NEW_FORMS.items():
    FORMS[sort] |= forms
OF_ANY_TYPE["case"].append("if(<bool>, <T>, <T>)")
AGGREGATES["int"] += [
    "count_if(<bool>)|count(CASE WHEN {} THEN 1 END)",
    "quantile_disc(<int>, 0.5)",
]
