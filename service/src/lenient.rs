//! Decodes each object of a list separately, so that one bad object does not hide the others.
//!
//! kube's `DeserializeGuard` is not enough, because it still fails on bad metadata. Any client can put a
//! date in `managedFields` that the API server accepts and we cannot decode.

use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::{DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use std::borrow::Cow;

/// An object of kind `K`, or the reason why it could not be decoded.
#[derive(Clone, Debug)]
pub struct Lenient<K> {
    /// The name, namespace and resource version, which a watch needs even for a bad object.
    metadata: ObjectMeta,
    /// The object without its `managedFields`, or the decoding error.
    pub object: Result<K, String>,
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Lenient<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = WithoutManagedFields::Object.deserialize(deserializer)?;
        let field = |name: &str| Some(value.get("metadata")?.get(name)?.as_str()?.to_owned());
        let metadata = ObjectMeta {
            name: field("name"),
            namespace: field("namespace"),
            resource_version: field("resourceVersion"),
            ..ObjectMeta::default()
        };
        Ok(Self { metadata, object: serde_json::from_value(value).map_err(|error| error.to_string()) })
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

impl<K: Resource<DynamicType = ()>> Resource for Lenient<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind((): &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group((): &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version((): &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural((): &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use k8s_openapi::api::coordination::v1::Lease;
    use serde_json::json;

    #[test]
    fn a_date_that_is_out_of_range_breaks_at_most_its_own_object() {
        let leases = json!([
            {"metadata": {"name": "a"}, "spec": {"renewTime": "9999-12-31T23:59:59.000000Z"}},
            {"metadata": {"name": "b", "managedFields": [{"time": "9999-12-31T23:59:59Z"}]}},
        ]);
        let [bad_spec, bad_managed_fields]: [Lenient<Lease>; 2] = serde_json::from_value(leases).unwrap();
        assert_eq!((bad_spec.meta().name.as_deref(), bad_spec.object.is_ok()), (Some("a"), false));
        assert!(bad_managed_fields.object.is_ok());
    }
}
