//! An object of any kind, as JSON. All watches run on this one type, so that a program has one copy of kube's
//! watcher and not one for each kind.

use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::{Api, Resource};
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use std::borrow::Cow;

#[derive(Clone, Debug)]
pub struct Untyped {
    /// The name, namespace and resource version, which a watch needs even for a bad object.
    pub metadata: ObjectMeta,
    /// The object without its `managedFields`.
    pub json: Value,
}

/// The objects of one kind, in one namespace or in all.
pub struct Collection {
    resource: ApiResource,
    url_path: String,
}

impl Untyped {
    /// Returns an API for the same objects as `api`.
    pub fn api<K: Resource<DynamicType = ()>>(api: Api<K>) -> Api<Self> {
        let collection =
            Collection { resource: ApiResource::erase::<K>(&()), url_path: api.resource_url().into() };
        Api::all_with(api.into_client(), &collection)
    }
}

impl<'de> Deserialize<'de> for Untyped {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = WithoutManagedFields::Object.deserialize(deserializer)?;
        let field = |name: &str| Some(json.get("metadata")?.get(name)?.as_str()?.to_owned());
        let metadata = ObjectMeta {
            name: field("name"),
            namespace: field("namespace"),
            resource_version: field("resourceVersion"),
            ..ObjectMeta::default()
        };
        Ok(Self { metadata, json })
    }
}

/// Deserializes an object or its metadata as JSON, and skips `managedFields`, which would be most of the
/// work for a Lease. The variant says which of the two maps is being read.
#[derive(Clone, Copy)]
enum WithoutManagedFields {
    Object,
    Metadata,
}

impl<'de> DeserializeSeed<'de> for WithoutManagedFields {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for WithoutManagedFields {
    type Value = Value;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let value = match (self, &*key) {
                (Self::Object, "metadata") => entries.next_value_seed(Self::Metadata)?,
                (Self::Metadata, "managedFields") => {
                    entries.next_value::<IgnoredAny>()?;
                    Value::Null
                }
                _ => entries.next_value()?,
            };
            map.insert(key, value);
        }
        Ok(map.into())
    }
}

impl Resource for Untyped {
    type DynamicType = Collection;
    type Scope = DynamicResourceScope;

    fn kind(collection: &Collection) -> Cow<'_, str> {
        Cow::from(&collection.resource.kind)
    }

    fn group(collection: &Collection) -> Cow<'_, str> {
        Cow::from(&collection.resource.group)
    }

    fn version(collection: &Collection) -> Cow<'_, str> {
        Cow::from(&collection.resource.version)
    }

    fn plural(collection: &Collection) -> Cow<'_, str> {
        Cow::from(&collection.resource.plural)
    }

    fn url_path(collection: &Collection, _namespace: Option<&str>) -> String {
        collection.url_path.clone()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
