//! Decodes each object of a list separately, so that one bad object does not hide the others.
//!
//! kube's `DeserializeGuard` is not enough, because it still fails on bad metadata. Any client can put a
//! date in `managedFields` that the API server accepts and we cannot decode.

use crate::untyped::Untyped;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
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
        let Untyped { metadata, json } = Untyped::deserialize(deserializer)?;
        Ok(Self { metadata, object: serde_json::from_value(json).map_err(|error| error.to_string()) })
    }
}

impl<K> Lenient<K> {
    /// Returns the object, or the error that kube would give for a reply that it cannot decode.
    pub fn into_result(self) -> kube::Result<K> {
        self.object.map_err(|error| kube::Error::SerdeError(serde::de::Error::custom(error)))
    }
}

/// With this and `Serialize`, an `Api<Lenient<K>>` can create objects.
impl<K: Resource> From<K> for Lenient<K> {
    fn from(object: K) -> Self {
        Self { metadata: object.meta().clone(), object: Ok(object) }
    }
}

impl<K: Serialize> Serialize for Lenient<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.object.as_ref().map_err(<S::Error as serde::ser::Error>::custom)?.serialize(serializer)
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
