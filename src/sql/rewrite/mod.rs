//! Syntax that DataFusion lacks or misreads, and what each kind becomes.

mod by_name;
mod copy_target;
mod delete_alias;
mod named_partition;
mod parameters;
mod qualified_star;
mod show;
mod time_travel;
mod writes;

pub(super) use by_name::{insert_by_name, list_columns, mark_by_name};
pub(super) use copy_target::follow_name;
pub(super) use delete_alias::{delete_only, take_aliased_rows};
pub(super) use named_partition::{list_partition, with_named_partition};
pub(super) use parameters::Variables;
pub(super) use qualified_star::qualify_stars;
pub(super) use show::expand_show;
pub(super) use time_travel::{
    Earlier, TimeTravel, mark_time_travel, name_versions, with_time_travel_advice,
};
pub(super) use writes::rewrite_write;
