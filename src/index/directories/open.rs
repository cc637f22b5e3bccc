//! Opens a table of directories: samples it, and infers its levels, format and columns from the sample.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::table_schema::TableSchema;
use futures::TryStreamExt;
use futures::future::{OptionFuture, join};
use object_store::{ObjectMeta, ObjectStoreExt};

use super::estimate::SampledSize;
use super::index::DirectoryIndex;
use super::kept_columns::kept_columns;
use super::layout::{Grammar, KeyValue, Layout, ManagedTable, PartitionColumn, Template};
use super::lessons::{Lessons, unreadable};
use super::listing::Walker;
use super::options::PartitionedListingOptions;
use super::protocol::Records;
use super::sample::{Sample, check_enclosing_table, sample, sample_further, sample_unless_managed};
use crate::derived::DerivedPartitions;
use crate::format::{Samples, by_file_names, for_stock_format, is_named_for};
use crate::io::{CacheAccess, Lister, Location};
use crate::names::same_name;
use crate::scan::{Inferred, PartitionFilter, TableMetadata};
use crate::settings::DppOptions;

/// What the first listings of a location have shown.
pub(crate) enum Found {
    Directories(Box<SampledTable>),
    Managed(ManagedTable),
}

impl Found {
    /// Looks at the folder, the glob or the one file at `location`.
    pub(crate) async fn at(
        session: &dyn Session,
        location: Location,
        options: PartitionedListingOptions,
    ) -> Result<Self> {
        let store = location.store(session.runtime_env())?;
        let is_file = async |is_sampled: bool| {
            let found = OptionFuture::from(
                (!location.url().is_collection()).then(|| store.head(location.root())),
            )
            .await;
            match found.and_then(Result::ok).map(|file| file.size) {
                // On an object store, such a file may only mark a folder.
                Some(0) if options.schema.is_none() && (location.is_local() || is_sampled) => {
                    plan_err!(
                        "{location} is empty: it has no bytes, so its columns cannot be inferred"
                    )
                }
                size => Ok(size > Some(0)),
            }
        };
        // On an object store only a request can tell, so try first what the name suggests.
        let is_asked_first = location.is_local() || location.name().contains('.');
        if !(is_asked_first && is_file(false).await?) {
            let folder = Self::sample(session, location.clone(), options.clone()).await?;
            let is_empty = matches!(&folder, Self::Directories(table) if table.sample.is_empty());
            if !is_empty || (is_asked_first && options.schema.is_some()) || !is_file(true).await? {
                return Ok(folder);
            }
        }
        Self::sample(session, location.into_file(), options).await
    }

    /// Opens plain directories, and refuses a managed table.
    pub(crate) async fn into_index(self, session: &dyn Session) -> Result<DirectoryIndex> {
        match self {
            Self::Directories(table) => {
                let location = table.layout.location.clone();
                let is_wanted = table.sample.has_journal && !table.sample.keys().is_empty();
                let store = location.store(session.runtime_env())?;
                let records = is_wanted.then(|| Records::read(&store, &location, location.root()));
                let (index, records) =
                    join(table.into_index(session), OptionFuture::from(records)).await;
                // Without them, the first scan would take every earlier write for a new one, and list twice.
                if let (Ok(index), Some(Ok(records))) = (&index, records) {
                    *index.known_writes.lock() = Arc::new(records.decided());
                }
                index
            }
            Self::Managed(table) => Err(table.into_error()),
        }
    }
}

fn lister(session: &dyn Session, location: &Location) -> Result<Lister> {
    let lister = Lister::new(location.store(session.runtime_env())?, location);
    Ok(lister.with_cache(CacheAccess::for_opening(location, session.config())))
}

/// A table whose directories have been sampled, and whose files have not been read yet.
pub(crate) struct SampledTable {
    options: PartitionedListingOptions,
    template: Option<Template>,
    /// Its grammar tells the levels, if they are declared, but not yet their types.
    layout: Layout,
    sample: Sample,
    /// The types that derived columns take from their definitions, where inference chose otherwise.
    derived_types: HashMap<String, DataType>,
}

impl Found {
    /// Samples a `location` of which it is known whether it is a file.
    pub(super) async fn sample(
        session: &dyn Session,
        location: Location,
        mut options: PartitionedListingOptions,
    ) -> Result<Self> {
        let template = options
            .path_template
            .as_deref()
            .map(Template::parse)
            .transpose()?;
        let key_value = |plain_levels: usize| {
            let levels = options.levels.iter().flatten();
            Arc::new(KeyValue {
                columns: levels
                    .map(|(name, _)| PartitionColumn::inferred(name, &[]))
                    .collect(),
                plain_levels: (0..plain_levels).collect(),
                ..KeyValue::default()
            })
        };
        let grammar: Arc<dyn Grammar> = match &template {
            Some(template) => Arc::new(template.clone()),
            None => key_value(0),
        };
        let lister = lister(session, &location)?;
        let mut layout = Layout {
            location,
            grammar,
            choice: options.choice.clone(),
        };
        let levels_are_known = options.levels.is_some() || template.is_some();
        let sampling = sample_unless_managed(&layout, &lister, levels_are_known);
        let mut found = match join(sampling, check_enclosing_table(&layout, &lister)).await {
            (Ok(Err(managed)), _) => return Ok(Self::Managed(managed)),
            (Ok(Ok(found)), Ok(())) => found,
            (Err(error), _) | (_, Err(error)) => return Err(error),
        };
        // Only the files can tell how many plain levels a `**` stands for.
        if layout
            .location
            .glob()
            .is_some_and(|glob| glob.spans_any_depth())
            && template.is_none()
            && options
                .levels
                .as_ref()
                .is_none_or(|levels| !levels.is_empty())
            && found.keys().iter().all(Option::is_none)
            && let Some(plain_levels) = found.folders_above_keys(&layout)
        {
            layout.grammar = key_value(plain_levels);
            found = sample(&layout, &lister, levels_are_known).await?;
        }
        if options.is_plain_statement {
            let is_flat = found.keys().is_empty();
            options.text.stands_in_for_stock = is_flat || layout.location.glob().is_some();
            // Without partitions, every query reads every footer anyway.
            let is_parquet = options
                .format
                .as_ref()
                .is_some_and(|format| format.is::<ParquetFormat>());
            options.merge_schemas |= is_flat && is_parquet;
        }
        Ok(Self::Directories(Box::new(SampledTable {
            options,
            template,
            layout,
            sample: found,
            derived_types: HashMap::new(),
        })))
    }
}

impl SampledTable {
    async fn into_index(mut self, session: &dyn Session) -> Result<DirectoryIndex> {
        self.layout.grammar = match self.template.take() {
            Some(template) => Arc::new(self.with_types(template, session)?),
            None => Arc::new(self.key_value_levels(session)?),
        };
        self.sample.check_fits(&self.layout)?;
        let Self {
            options,
            layout,
            sample,
            ..
        } = &self;
        let by_names = || by_file_names(sample.file_names(), session.default_table_options());
        let stock = options.format.clone().unwrap_or_else(by_names);
        let declared = options
            .schema
            .as_deref()
            .map(|schema| self.without_partitions(schema));
        let declared = declared.filter(|schema| !schema.fields().is_empty());
        if sample.is_empty() && (declared.is_none() || layout.location.glob().is_some()) {
            // A walk reports what a disk's listing has passed over.
            if layout.location.is_local() && layout.location.check_exists().is_ok() {
                self.all_files(session).await?;
            }
            return Err(layout.location.nothing_found());
        }

        let are_all = options.merge_schemas && declared.is_none();
        let is_named = |name: &str| is_named_for(&stock, name);
        let mut lessons = Lessons::of(session, &layout.location);
        let lesson_count = lessons.len();
        // Another table at this location may choose other files.
        lessons.retain(|file| declared.is_none() && layout.is_data(file).unwrap_or(false));
        let mut samples = Samples {
            session,
            location: &layout.location,
            files: match are_all {
                true => self.all_files(session).await?,
                false => sample.files(is_named),
            },
            lessons: &lessons,
            declared,
            partition_names: layout.columns().iter().map(|c| c.name.clone()).collect(),
            are_all,
            text: options.text,
            explain: &|file, error| unreadable(&layout.location, &stock, file, error),
        };
        samples.add(lessons.clone());
        let mut format = for_stock_format(&stock);
        let mut file_schema = self.without_partitions(&format.resolve_columns(&samples).await?);
        let say_too_little = file_schema.fields().is_empty() || !format.blank_columns().is_empty();
        if say_too_little
            && samples.declared.is_none()
            && !are_all
            && layout.location.file().is_none()
        {
            let lister = lister(session, &layout.location)?;
            if samples.add(sample_further(layout, &lister).await?.files(is_named)) {
                file_schema = self.without_partitions(&format.resolve_columns(&samples).await?);
            }
        }
        let are_columns_inferred = samples.declared.is_none();
        let blank = format.blank_columns().len();
        if are_columns_inferred
            && sample.has_journal
            && blank == file_schema.fields().len()
            && let Some(kept) =
                kept_columns(&lister(session, &layout.location)?, layout, &file_schema).await?
        {
            samples.declared = Some(kept);
            file_schema = self.without_partitions(&format.resolve_columns(&samples).await?);
        }
        let definitions = options.derived_partitions.clone();
        let definitions = definitions.as_deref();
        if self.layout.grammar.template().is_none() {
            let schema = self.table_schema(&file_schema);
            self.derived_types = DerivedPartitions::column_types(definitions, &schema, session)?;
            if !self.derived_types.is_empty() {
                self.layout.grammar = Arc::new(self.key_value_levels(session)?);
                self.sample.check_fits(&self.layout)?;
            }
        }
        let schema = self.table_schema(&file_schema);
        let (keys, has_file_types) = (self.layout.columns().iter(), self.options.schema.is_none());
        let stored = file_schema
            .fields()
            .iter()
            .filter(|_| are_columns_inferred)
            .map(|field| field.name());
        let unchosen = keys
            .clone()
            .map(|key| &key.name)
            .filter(|name| self.declared_type(name).is_none());
        let metadata = TableMetadata {
            inferred: Inferred {
                unchosen: stored.chain(unchosen).cloned().collect(),
                has_file_types,
                is_sampled: has_file_types && !self.options.merge_schemas,
                lookalikes: keys
                    .filter_map(|key| Some((key.name.clone(), key.lookalike?)))
                    .collect(),
            },
            location: self.layout.location.clone(),
            derived: DerivedPartitions::parse(definitions, &schema, session)?,
            columns: Arc::clone(schema.table_schema()),
            unreadable: vec![],
            padded: vec![],
            is_in_catalog: false,
            format,
            schema,
        };
        let size = SampledSize::measure(session, &metadata, &self.layout, &self.sample).await?;
        Ok(DirectoryIndex::new(
            metadata,
            self.layout,
            self.options,
            lesson_count,
            size,
        ))
    }

    fn table_schema(&self, file_schema: &SchemaRef) -> TableSchema {
        let keys = self.layout.columns().iter().map(PartitionColumn::field);
        TableSchema::builder(Arc::clone(file_schema))
            .with_table_partition_cols(Vec::from_iter(keys))
            .build()
    }

    fn without_partitions(&self, schema: &Schema) -> SchemaRef {
        let is_key = |name: &str| {
            self.layout
                .columns()
                .iter()
                .any(|c| same_name(&c.name, name))
        };
        let fields: Vec<_> = schema
            .fields()
            .iter()
            .filter(|f| !is_key(f.name()))
            .cloned()
            .collect();
        Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
    }

    async fn all_files(&self, session: &dyn Session) -> Result<Vec<ObjectMeta>> {
        let location = &self.layout.location;
        let walker = Arc::new(Walker {
            layout: Arc::new(self.layout.clone()),
            lister: Lister::new(location.store(session.runtime_env())?, location),
            filter: Arc::new(PartitionFilter::keep_all()),
            options: DppOptions::of(session.config_options()),
            sizes: vec![],
            metrics: Arc::default(),
        });
        let files = walker.files(self.layout.root(), None).try_concat().await?;
        let mut files: Vec<_> = files.into_iter().map(|file| file.object).collect();
        files.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(files)
    }

    fn key_value_levels(&self, session: &dyn Session) -> Result<KeyValue> {
        let keys = self.sample.keys();
        let found = || keys.iter().flatten().cloned().collect();
        let declared = self.options.levels.as_ref();
        let names: Vec<_> =
            declared.map_or_else(found, |d| d.iter().map(|(name, _)| name.clone()).collect());
        let spans_any_depth = self
            .layout
            .location
            .glob()
            .is_some_and(|g| g.spans_any_depth());
        let mut grammar = KeyValue {
            columns: vec![],
            plain_levels: (0..keys.len())
                .filter(|level| keys[*level].is_none())
                .collect(),
            is_complete: declared.is_some() || (spans_any_depth && names.is_empty()),
        };
        let levels = (0..).filter(|level| !grammar.plain_levels.contains(level));
        for (name, level) in names.iter().zip(levels) {
            if grammar
                .columns
                .iter()
                .any(|column| same_name(&column.name, name))
            {
                let location = &self.layout.location;
                return plan_err!("Two directory levels of {location} have the key '{name}'");
            }
            let mut column = self.column(
                name,
                self.derived_types.get(name).cloned(),
                &self.sample.raw_values(level, name),
                session,
            )?;
            column.key = self.sample.spelling(level, name).unwrap_or(column.key);
            grammar.columns.push(column);
        }
        Ok(grammar)
    }

    fn with_types(&self, template: Template, session: &dyn Session) -> Result<Template> {
        for (name, _) in self.options.levels.iter().flatten() {
            if !template
                .columns()
                .iter()
                .any(|column| same_name(&column.name, name))
            {
                return plan_err!("Partition column '{name}' is not in 'dpp.path_template'");
            }
        }
        let typed = template.columns().iter().enumerate().map(|(at, column)| {
            let names = self.sample.names(template.level_of(at));
            let raw: Vec<_> = names
                .filter_map(|name| template.raw_value(at, name))
                .collect();
            self.column(&column.name, template.implied_type(at), &raw, session)
        });
        let columns = typed.collect::<Result<_>>()?;
        template.with_columns(columns)
    }

    /// The declared spelling and type of a partition column.
    fn declared_type(&self, name: &str) -> Option<(&str, &DataType)> {
        let levels = self.options.levels.iter().flatten();
        let levels =
            levels.filter_map(|(level, data_type)| Some((level.as_str(), data_type.as_ref()?)));
        let fields = self
            .options
            .schema
            .iter()
            .flat_map(|schema| schema.fields());
        let fields = fields.map(|field| (field.name().as_str(), field.data_type()));
        levels
            .chain(fields)
            .find(|(declared, _)| same_name(declared, name))
    }

    /// A declared type wins over an `implied` one, and that over the one of the `raw_values`.
    fn column(
        &self,
        name: &str,
        implied: Option<DataType>,
        raw_values: &[&str],
        session: &dyn Session,
    ) -> Result<PartitionColumn> {
        let config = session.config_options();
        let (name, data_type) = match self.declared_type(name) {
            Some((name, data_type)) => (name, Some(data_type.clone())),
            None => (name, implied),
        };
        if data_type.is_none() && DppOptions::of(config).infer_partition_types {
            return Ok(PartitionColumn::inferred(name, raw_values));
        }
        let time_zone = config
            .execution
            .time_zone
            .as_ref()
            .map(|zone| zone.as_str());
        PartitionColumn::declared(name, &data_type.unwrap_or(DataType::Utf8), time_zone)
    }
}
