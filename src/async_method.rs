//! Implements methods of DataFusion's `#[async_trait]` traits without slowing the build.
//!
//! `#[async_trait]` gives each method `where` clauses of its own, and rustc then cannot reuse its proof that
//! an `Expr`, a `LogicalPlan` or a `SessionState` is `Send`. It spends about ten seconds on each method whose
//! future holds one. A future that is boxed in a function without such clauses shares one proof with all
//! the others.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/13814>

/// Implements an async trait method by calling an inherent `async fn` with the same arguments.
///
/// `async_method!(scan for MyTable => plan_scan)` implements `TableProvider::scan` by `MyTable::plan_scan`.
/// For a method that has no rule here, give its signature, with a lifetime for each reference:
/// `async_method!(fn find<'n>(name: &'n str) -> Result<Table>, for MyTable => find_table)`.
macro_rules! async_method {
    (scan for $owner:ty => $target:ident) => {
        async_method! {
            fn scan<'s, 'p, 'f>(
                session: &'s dyn datafusion::catalog::Session,
                projection: Option<&'p [usize]>,
                filters: &'f [datafusion::logical_expr::Expr],
                limit: Option<usize>
            ) -> Result<Arc<dyn datafusion::physical_plan::ExecutionPlan>>, for $owner => $target
        }
    };
    (
        fn $name:ident<$($life:lifetime),*>($($argument:ident: $type:ty),*) -> $output:ty,
        for $owner:ty => $target:ident
    ) => {
        fn $name<'own, $($life,)* 'future>(
            &'own self,
            $($argument: $type),*
        ) -> futures::future::BoxFuture<'future, $output>
        where
            'own: 'future,
            $($life: 'future,)*
        {
            // The type of the last argument implies the bounds, which keeps them out of a `where` clause.
            fn boxed<'own, $($life,)* 'future>(
                owner: &'own $owner,
                $($argument: $type,)*
                _: [&'future (&'own (), $(&$life (),)*); 0],
            ) -> futures::future::BoxFuture<'future, $output> {
                Box::pin(owner.$target($($argument),*))
            }
            boxed(self, $($argument,)* [])
        }
    };
}

pub(crate) use async_method;
