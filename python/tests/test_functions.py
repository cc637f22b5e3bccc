"""Other engines' functions: against DuckDB where it has them, and else by their values."""

import re

import duckdb
import pytest
from conftest import ROOT
from second_opinion.engines import plain

import datafusion_dpp

TABLE = """CREATE TABLE t AS SELECT TIMESTAMP '2024-03-31 13:05:09' AS t, DATE '2024-01-31' AS d,
    'Ab 12,cd' AS s, 7 AS n, [3, NULL, 1, 3] AS l, 'https://a.io:81/p?q=a%20b&r=1#f' AS u,
    '{"n":1,"s":"x","l":[{"k":"a"},{"k":"b"}],"a b":null}' AS j"""
ROWS = "(VALUES (1, 'a', 5), (2, 'b', 5), (3, NULL, 6), (4, 'd', NULL)) v(n, s, m)"

AS_IN_DUCKDB = r"""
year(t); quarter(t); month(d); week(d); weekofyear(t); day(t); dayofmonth(d); hour(t); minute(t)
second(t); dayofyear(t); isodow(t); isoyear(t); yearweek(t); date(t); last_day(t); epoch(t)
make_timestamp(2024, 2, 29, 1, 2, 3.5); make_timestamp(1700000000000000); epoch_us(t); epoch_ms(d)
epoch_ms(1700000000123); date_add(d, 30); date_add(t, INTERVAL 1 MONTH); date_sub('month', d, t)
datesub('hour', t, d); date_diff('day', d, t); datediff('second', t, d); t + to_years(n)
t + to_months(n) - to_weeks(n) + to_days(n) + to_hours(n) - to_minutes(n) + to_seconds(n)
t - INTERVAL (n) DAY; t + INTERVAL (2) HOUR; string_split(s, NULL); string_split(s, '')
t + n * INTERVAL '90 minutes'; time_bucket(INTERVAL '2 months', d)
time_bucket(INTERVAL '1 week', t); strftime(t, '%c %f %-d'); strftime('%Y', d)
strptime('2024-03', '%Y-%m'); strptime('1/2/24 3 PM', '%d/%m/%y %I %p'); try_strptime(s, '%Y')
strptime('2024-01-02 03:04:05.12', '%Y-%m-%d %H:%M:%S.%f'); strptime('2024 061', '%Y %j')
lcase(s); ucase(s); strlen('é'); ord(s); unicode(s); prefix(s, 'Ab'); suffix(s, 'x'); len(s)
editdist3(s, 'Ab'); printf('%s-%03d', s, n); format('{} {:.2f}', s, 1.5e0); split(s, ' ')
string_split('a.b', '.'); str_split('ab', ''); string_split('', ','); regexp_split_to_array(s, '\d')
string_split_regex(s, '[ ,]'); regexp_matches(s, 'AB', 'i'); regexp_full_match(s, 'A|.*d')
regexp_extract(s, '\d+'); regexp_extract(s, '(x)?(\d)', 2); regexp_extract(s, 'z'); sha1(s)
regexp_extract_all(s, '(\w)\w', 1); regexp_extract_all(s, '\d'); to_base64(CAST(s AS BLOB))
j -> 'l'; j ->> '$.l[1].k'; j -> 'l' -> 0 ->> 'k'; j ->> '$."a b"'; json_extract(j, '$.l[*]')
json_extract_string('["a"]', '$[*]'); json_extract_path(j, 's'); json_extract_path_text(j, 's')
json_exists(j, '$.n'); json_array_length(j, '$.l'); json_array_length('[]'); json_keys(j)
json_keys(j, '$.l[0]'); json_valid(s); json_object('a', n, 'b', l); to_json({'s': s}); json(j)
list_value(1, 2); list_pack(n); list_min(l); list_count(l); list_unique(l); list_reverse_sort(l)
array_reverse_sort(l); list_aggregate(l, 'sum'); list_aggregate(l, 'max'); len(l); length(l)
list_apply(l, lambda x: x + n); array_apply(l, lambda x: 1); apply(l, lambda x: -x); contains(l, 1)
filter(l, lambda x: x > 1); list_mode(l); concat(l, l); map_contains(MAP {'a': 1}, 'a')
struct_extract(struct_pack(a := n), 'a'); if(n > 1, 'a', 'b'); try(CAST(s AS INT)); n // 2
mod(n, 4); sign(-n); ceiling(1.5e0); isinf(1e0); isfinite(1e0); xor(n, 1); bit_count(n)
"""
TOTALS_AS_IN_DUCKDB = r"""
count_if(n > 2); countif(m = 5) FILTER (WHERE n > 1); count_star(); approx_count_distinct(m)
arg_max(n, s); argmax(s, n); arg_min(s, -n); argmin(m, -n); arg_max_null(m, n); arg_min_null(s, -m)
max_by(s, n); min_by(n, s); max(arg_max_n); first(s ORDER BY n DESC); last(m ORDER BY n)
arbitrary(s ORDER BY m DESC NULLS LAST, n) IS NULL OR true; list(n ORDER BY n DESC); mode(m)
group_concat(s ORDER BY n); listagg(s, '-' ORDER BY n); string_agg(s ORDER BY n); variance(m)
round(geomean(n), 6); round(geometric_mean(n), 6); product(m); mode() WITHIN GROUP (ORDER BY m)
quantile_disc(n, 0.5); quantile(n, 0.76); percentile_disc(0) WITHIN GROUP (ORDER BY s)
json_group_array(n) LIKE '[%'; max(argmin_n)
"""
# Each is true.
OTHERS = r"""
week_of_year(d) = 5; day_of_month(d) = 31; day_of_year(d) = 31; doy(d) = 31; day_of_week(t) = 7
dow(t) = 7; year_of_week(d) = 2024; yow(d) = 2024; from_iso8601_date('2024-01-31') = d
timestamp(d) = d; to_timestamp_ntz('2024-01-31') = d; try_to_date(s) IS NULL
from_iso8601_timestamp('2024-01-31T01:00:00+01:00') = d; try_to_timestamp(s) IS NULL
curdate() > d; get_current_timestamp() > t; getdate() > t; current_localtimestamp() > t
localtimestamp() > t; last_day_of_month(d) = d; add_months(d, 1) = DATE '2024-02-29'
dateadd(d, 1) = d + 1; date_sub(t, 60) = d; date_sub(d, INTERVAL 1 DAY) = d - 1
date_add('week', -1, d) = d - 7; dateadd(hour, 24, d) = d + 1; timestampadd(DAY, n, d) = d + n
datediff(t, d) = 60; date_diff(d, t) = -60; timestampdiff(YEAR, d, t) = 0; unix_timestamp() > 0
unix_timestamp(d) = 1706659200; to_unix_timestamp('31.01.2024', 'dd.MM.yyyy') = unix_seconds(d)
unix_millis(d) * 1000 = unix_micros(d); date_from_unix_date(unix_date(d)) = d
timestamp_seconds(1) = timestamp_millis(1000); timestamp_micros(1000) = timestamp_millis(1)
hour(from_utc_timestamp(t, 'Asia/Tokyo')) = 22; hour(to_utc_timestamp(t, 'Asia/Tokyo')) = 4
hour(convert_timezone('Asia/Tokyo', 'UTC', t)) = 4; hour(with_timezone(t, 'Asia/Tokyo')) = 4
hour(at_timezone(t, 'Asia/Tokyo')) = 22; format_datetime(t, 'yyyy''T''HH') = '2024T13'
date_parse('31 January 2024', '%e %M %Y') = d; try_date_parse(s, '%Y') IS NULL
parse_datetime('24/1/31', 'yy/M/d') = d; try_to_timestamp(s, 'yyyy') IS NULL
try_to_date('20240131', 'yyyyMMdd') = d; date_format(t, 'EEE HH:mm') = 'Sun 13:05'
date_format(t, '%M %i') = 'March 05'; date_format(t, '%M') = '05'; to_date('2024', 'yyyy') < d
to_timestamp('2024-01-31', 'yyyy-MM-dd') = d; from_unixtime(0, 'yyyy') = '1970'
trunc(t, 'MM') = DATE '2024-03-01'; next_day(d, 'MO') = d + 5; replace(s, ' 12') = 'Ab,cd'
char(65) = 'A'; codepoint('A') = 65; space(2) = '  '; startswith(s, 'A'); endswith(s, 'd')
locate('b', 'bab', 2) = 3; locate('b', s, 3) = 0; url_extract_port('http://a.io:80') = 80
format('%s', d) = '2024-01-31'; regexp_replace(s, '(\d)', '$1x') = 'Ab 1x2,cd'
arrays_overlap(l, [1]); list_has_any(l, l); NOT array_has_any(l, [2, NULL])
locate('b', s) = 2; levenshtein_distance('a', 'b') = 1; from_utf8(from_base64('YQ==')) = 'a'
from_hex('61') = to_utf8('a'); string(n) = '7'; regexp_split(s, ' ')[2] = '12,cd'; rlike(s, '^A')
regexp(s, '^A'); s NOT RLIKE '^b'; regexp_substr(s, 'z') IS NULL; regexp_extract(s, '(\d+)') = '12'
url_extract_protocol(u) = 'https'; url_extract_host(u) = 'a.io'; url_extract_port(u) = 81
url_extract_path(u) = '/p'; url_extract_query(u) = 'q=a b&r=1'; url_extract_fragment(u) = 'f'
url_extract_parameter(u, 'q') = 'a b'; json_query(j, '$.s') = '"x"'; json_size(j, '$.l') = 2
get_json_object(j, '$.n') = '1'; json_extract_scalar(j, '$.l') IS NULL; json_parse(j) = j
json_length(j, '$.l') = 2; json_object_keys(j, '$.l[1]') = ['k']; transform([1], n -> [n]) = [[1]]
json_extract_scalar(j, '$.s') = 'x'; json_format(j) = j; size(l) = 4; array_size(array(1, 2)) = 2
get(l, 0) = 3; get(l, -1) IS NULL; try_element_at(l, 9) IS NULL; element_at(l, -2) = 1
sort_array(l)[2] = 1; sort_array(l, false)[1] = 3; array_sort_desc(l)[3] = 1; reverse(l)[2] = 1
transform(l, x -> x * 2)[1] = 6; exists(l, x -> x = 1); none_match([1], x -> x > 1)
all_match([1], x -> x = 1); NOT forall(l, x -> x > 1); map_contains_key(MAP {'a': 1}, 'a')
sequence(3, 1) = [3, 2, 1]; len(sequence(d, d + 2)) = 3; concat_ws('-', ['a', 'b']) = 'a-b'
iff(n > 1, 1, 2) = 1; if(n < 1, 1) IS NULL; NOT isnull(n); isnotnull(n); equal_null(NULL, NULL)
zeroifnull(l[2]) = 0; nullifzero(0) IS NULL; try(n / 0) IS NULL; try_divide(6, 3) = 2; n DIV 2 = 3
div(n, 2) = 3; truncate(1.5) = 1; e() > 2.7; log1p(0) = 0; NOT is_nan(1.0); NOT is_infinite(1)
is_finite(1); bitwise_and(n, 1) = 1; bitwise_or(n, 8) = 15; bitwise_xor(n, 1) = 6; int('1') = 1
bigint(1.5) = 1; double(n) / 2 = 3.5; if(n < 0, raise_error('x'), 1) = 1
if(n < 0, fail('x'), 1) = 1
(SELECT count(*) FROM (SELECT explode([1, 2]))) = 2; (SELECT explode_outer([])) IS NULL
"""
OTHER_TOTALS = r"""
len(collect_list(s)) = 3; len(collect_set(m)) = 2; len(collect_list(s) FILTER (WHERE false)) = 0
map_agg(s, n)['b'] = 2; every(n > 0); bitwise_and_agg(m) = 4; bitwise_or_agg(m) = 7; std(n) > 1
percentile(n, 0.5) = 2.5; approx_percentile(n, 1.0) = 4; percentile_approx(n, 0.0, 100) = 1
approx_quantile(n, 1.0) = 4; last(m, true) IS NOT NULL
listagg(s, '') WITHIN GROUP (ORDER BY n DESC) = 'dba'
"""
REFUSED = {
    "dayofweek(d)": "extract(dow FROM t) + 1",
    "date_diff('month', d, t - INTERVAL 1 DAY)": "timestampdiff('month', a, b)",
    "regexp_extract(s, 'A(b)')": "regexp_extract(s, p, 1)",
    "split(s, '|')": "regexp_split",
    "1.5 // 1": "trunc(a / b)",
    "date_format(d, 'YYYY-MM')": "YYYY",
    "to_char(d, 'YYYY-MM')": "%Y",
    "j ->> '$.l[*].k'": "only keys and places",
    "strftime(t, s)": "must be a constant",
    "year(d) FILTER (WHERE true)": "no aggregate",
    "max_by(n, random())": "random",
    "(SELECT max_by(column1, column2) FROM (VALUES (1, 1), (NULL, 2)))": "arg_max_null",
    "strptime(s, '%Y')": "try_strptime",
}


def each(calls):
    return [call.strip() for call in re.split("[;\n]", calls) if call.strip()]


@pytest.fixture(scope="module")
def engines():
    both = datafusion_dpp.connect(), duckdb.connect()
    for engine in both:
        engine.execute(TABLE)
        windows = "arg_max(n, s) OVER (ORDER BY n) AS arg_max_n, argmin(n, s) OVER () AS argmin_n"
        engine.execute(f"CREATE TABLE v AS SELECT *, {windows} FROM {ROWS}")
    return both


def value(engine, call, table):
    return plain(engine.execute(f"SELECT {call} FROM {table}").fetchone()[0])


@pytest.mark.parametrize(("calls", "table"), [(AS_IN_DUCKDB, "t"), (TOTALS_AS_IN_DUCKDB, "v")])
def test_duckdb_gives_the_same(engines, calls, table):
    answers = {call: [value(engine, call, table) for engine in engines] for call in each(calls)}
    assert {call: both for call, both in answers.items() if both[0] != both[1]} == {}


@pytest.mark.parametrize(("calls", "table"), [(OTHERS, "t"), (OTHER_TOTALS, "v")])
def test_those_of_spark_and_athena(engines, calls, table):
    assert [call for call in each(calls) if value(engines[0], call, table) is not True] == []


@pytest.mark.parametrize("call", REFUSED)
def test_what_is_in_doubt_is_an_error_with_a_spelling(engines, call):
    with pytest.raises(datafusion_dpp.Error, match=re.escape(REFUSED[call])):
        value(engines[0], call, "t")


def test_each_function_of_the_table_has_a_case():
    rows = re.findall(r"^\| (`.*?`) \| `", (ROOT / "docs/functions.md").read_text(), re.MULTILINE)
    names = set(re.findall(r"`(\w+)\(", " ".join(rows)))
    cases = AS_IN_DUCKDB + TOTALS_AS_IN_DUCKDB + OTHERS + OTHER_TOTALS
    assert len(names) > 200 and names - set(re.findall(r"(\w+)\(", cases)) == set()
