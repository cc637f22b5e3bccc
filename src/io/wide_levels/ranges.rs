//! Pages through ranges of names, and cuts the long ones.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::path::Path;
use object_store::{ListResult, Result};

use super::names::Names;

const MAX_IN_FLIGHT: usize = 32;
/// Each cut wastes up to one request, whose page runs past its range.
const MAX_CUTS: usize = 64;
/// A range that seems to have fewer pages left is not worth a cut.
const FEW_PAGES: f64 = 3.0;

/// The names above `after`, and up to `until`.
#[derive(Default)]
struct NameRange {
    after: Option<String>,
    until: Option<String>,
    token: Option<String>,
}

/// The children of `folder`. `None` if the store turns out not to list ranges in order.
pub(in crate::io) async fn list_in_ranges(
    store: &dyn PaginatedListStore,
    folder: &Path,
) -> Result<Option<ListResult>> {
    let prefix = if folder.is_root() {
        String::new()
    } else {
        format!("{folder}/")
    };
    let mut all = ListResult {
        common_prefixes: vec![],
        objects: vec![],
        extensions: Default::default(),
    };
    let mut running =
        FuturesUnordered::from_iter([next_page(store, &prefix, NameRange::default())]);
    let (mut names, mut cuts, mut is_ordered) = (None, 0, true);
    while let Some((mut range, page)) = running.next().await {
        let is_offset = range.after.is_some() && range.token.is_none();
        let PaginatedListResult { result, page_token } = match page {
            Err(_) if is_offset => return Ok(None),
            page => page?,
        };
        let (keys, is_sorted) = keys_of(&result);
        is_ordered &= is_sorted
            && keys
                .first()
                .is_none_or(|first| Some(first) > range.after.as_ref());
        if !is_ordered && cuts > 0 {
            return Ok(None);
        }

        let is_inside = |key: &str| range.until.as_deref().is_none_or(|until| key <= until);
        let goes_on = keys.last().is_none_or(|last| is_inside(last));
        all.common_prefixes.extend(
            result
                .common_prefixes
                .into_iter()
                .filter(|path| is_inside(&format!("{path}/"))),
        );
        all.objects.extend(
            result
                .objects
                .into_iter()
                .filter(|file| is_inside(file.location.as_ref())),
        );
        let Some(token) = page_token.filter(|token| goes_on && !token.is_empty()) else {
            continue;
        };

        let may_cut = is_ordered && cuts < MAX_CUTS && running.len() + 1 < MAX_IN_FLIGHT;
        if let Some(middle) = names
            .as_ref()
            .filter(|_| may_cut)
            .and_then(|names| middle(names, &keys, &range))
        {
            let until = range.until.replace(middle.clone());
            running.push(next_page(
                store,
                &prefix,
                NameRange {
                    after: Some(middle),
                    until,
                    token: None,
                },
            ));
            cuts += 1;
        }
        // Learning after the cut leaves a level of two pages as it was.
        names = names.or_else(|| Names::learn(&prefix, &keys));
        range.after = keys.into_iter().next_back().or(range.after);
        range.token = Some(token);
        running.push(next_page(store, &prefix, range));
    }
    all.common_prefixes.sort_unstable();
    all.common_prefixes.dedup();
    Ok(Some(all))
}

async fn next_page(
    store: &dyn PaginatedListStore,
    prefix: &str,
    range: NameRange,
) -> (NameRange, Result<PaginatedListResult>) {
    let options = PaginatedListOptions {
        offset: range.after.clone().filter(|_| range.token.is_none()),
        page_token: range.token.clone(),
        delimiter: Some("/".into()),
        ..Default::default()
    };
    let page = store
        .list_paginated(Some(prefix).filter(|prefix| !prefix.is_empty()), options)
        .await;
    (range, page)
}

/// A page's names as the store sorts them, and whether it did.
fn keys_of(page: &ListResult) -> (Vec<String>, bool) {
    let mut keys = Vec::from_iter(page.common_prefixes.iter().map(|path| format!("{path}/")));
    let files = page.objects.iter().map(|file| file.location.as_ref());
    let is_sorted = keys.is_sorted() && files.clone().is_sorted();
    keys.extend(files.map(str::to_owned));
    keys.sort();
    (keys, is_sorted)
}

/// Where to cut what is left of `range`, after a page of `keys`.
fn middle(names: &Names, keys: &[String], range: &NameRange) -> Option<String> {
    let (first, last) = (keys.first()?, keys.last()?);
    let from = names.place(last);
    let to = range.until.as_ref().map_or(1.0, |until| names.place(until));
    let middle = names.at(from.midpoint(to));
    let is_inside = *last < middle && range.until.as_ref().is_none_or(|until| middle < *until);
    (is_inside && to - from > FEW_PAGES * (from - names.place(first))).then_some(middle)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use async_trait::async_trait;

    use super::*;

    const PAGE: usize = 10;

    /// Folders only, in pages of ten.
    #[derive(Default)]
    struct Bucket {
        keys: Vec<String>,
        ignores_offsets: bool,
        refuses_offsets: bool,
        offsets: AtomicUsize,
    }

    #[async_trait]
    impl PaginatedListStore for Bucket {
        async fn list_paginated(
            &self,
            _: Option<&str>,
            options: PaginatedListOptions,
        ) -> Result<PaginatedListResult> {
            tokio::task::yield_now().await;
            self.offsets.fetch_add(options.offset.iter().len(), SeqCst);
            let start = match (options.page_token, options.offset) {
                (Some(token), _) => token.parse().unwrap(),
                (_, Some(_)) if self.refuses_offsets => {
                    return Err(object_store::Error::NotSupported {
                        source: "no".into(),
                    });
                }
                (_, Some(after)) if !self.ignores_offsets => {
                    self.keys.partition_point(|key| *key <= after)
                }
                _ => 0,
            };
            let page = self.keys[start..]
                .iter()
                .take(PAGE)
                .map(|key| Path::parse(key).unwrap());
            Ok(PaginatedListResult {
                result: ListResult {
                    common_prefixes: page.collect(),
                    objects: vec![],
                    extensions: Default::default(),
                },
                page_token: (start + PAGE < self.keys.len()).then(|| (start + PAGE).to_string()),
            })
        }
    }

    fn bucket(names: impl Iterator<Item = String>) -> Bucket {
        let mut keys = Vec::from_iter(names.map(|name| format!("t/{name}/")));
        keys.sort();
        Bucket {
            keys,
            ..Default::default()
        }
    }

    async fn listed(bucket: &Bucket) -> Option<Vec<String>> {
        let listing = list_in_ranges(bucket, &"t".into()).await.unwrap()?;
        let mut keys = Vec::from_iter(
            listing
                .common_prefixes
                .iter()
                .map(|path| format!("{path}/")),
        );
        keys.sort();
        Some(keys)
    }

    #[tokio::test]
    async fn every_name_comes_once_however_names_are_spread() {
        let spellings: [fn(u64) -> String; 5] = [
            |n| format!("id={n}"),
            |n| format!("id={:016x}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15)),
            |n| format!("day={}-{:02}-{:02}", 2000 + n / 400, n / 40 % 10, n % 40),
            |n| {
                format!(
                    "{}{n}",
                    ["a=", "A=", "b", "é=ü", "a=-", "a=1 "][n as usize % 6]
                )
            },
            |n| format!("id={}{n}", "5".repeat(n as usize % 14)) + &"x".repeat(n as usize % 14),
        ];
        for spell in spellings {
            let bucket = bucket((0..3000).map(spell));
            assert_eq!(listed(&bucket).await.as_ref(), Some(&bucket.keys));
            assert!(
                (1..=MAX_CUTS).contains(&bucket.offsets.load(SeqCst)),
                "{}",
                spell(1)
            );
        }
    }

    #[tokio::test]
    async fn two_pages_or_pages_out_of_order_are_not_cut() {
        let short = bucket((0..20).map(|n| n.to_string()));
        let mut unordered = bucket((0..500).map(|n| n.to_string()));
        let sorted = unordered.keys.clone();
        unordered.keys.reverse();
        assert_eq!(listed(&unordered).await, Some(sorted));
        assert_eq!(listed(&short).await.as_ref(), Some(&short.keys));
        assert_eq!(
            short.offsets.load(SeqCst) + unordered.offsets.load(SeqCst),
            0
        );
    }

    #[tokio::test]
    async fn a_store_that_ignores_or_refuses_an_offset_is_found_out() {
        for ignores_offsets in [true, false] {
            let names = (0..500).map(|n| format!("id={n}"));
            let bucket = Bucket {
                ignores_offsets,
                refuses_offsets: !ignores_offsets,
                ..bucket(names)
            };
            assert_eq!(listed(&bucket).await, None);
        }
    }
}
