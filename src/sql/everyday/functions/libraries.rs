//! The functions that a session gains.

use std::sync::Arc;

use datafusion::logical_expr::ScalarUDF;
use datafusion_functions_json::udfs as json;
use datafusion_spark::function::{array, bitwise, datetime, hash, map, math, string, url};

use super::{by_type, dates, patterns, values};

/// Of Spark's, these are the names that DataFusion lacks and that no other engine has with another meaning.
const LIBRARIES: &[fn() -> Arc<ScalarUDF>] = &[
    json::json_as_text_udf,
    json::json_contains_udf,
    json::json_get_array_udf,
    json::json_get_json_udf,
    json::json_length_udf,
    json::json_object_keys_udf,
    array::shuffle,
    array::slice,
    bitwise::bit_count,
    bitwise::bit_get,
    bitwise::bitwise_not,
    bitwise::shiftleft,
    bitwise::shiftright,
    datetime::make_interval,
    datetime::next_day,
    hash::crc32,
    hash::sha1,
    hash::sha2,
    map::map_from_arrays,
    map::map_from_entries,
    map::str_to_map,
    math::bin,
    math::expm1,
    math::hex,
    math::hypot,
    math::pmod,
    math::rint,
    math::unhex,
    math::width_bucket,
    string::base64,
    string::elt,
    string::format_string,
    string::luhn_check,
    string::soundex,
    string::unbase64,
    url::parse_url,
    url::try_parse_url,
    url::try_url_decode,
    url::url_decode,
    url::url_encode,
];

pub(in crate::sql::everyday) fn scalar_functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let ours = [
        by_type::functions(),
        dates::functions(),
        patterns::functions(),
        values::functions(),
    ];
    LIBRARIES
        .iter()
        .map(|function| function())
        .chain(ours.into_iter().flatten())
}
