//! A client for the three calls of etcd's gRPC API that the operator needs, over mutual TLS. The messages
//! declare only the fields that are read.

use anyhow::{Context, Result, anyhow};
use hyper::Uri;
use hyper::http::uri::PathAndQuery;
use std::time::Duration;
use tokio::time::timeout;
use tonic::client::Grpc;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

pub const TIMEOUT: Duration = Duration::from_secs(2);

/// This is far longer than a healthy etcd takes to commit a proposal.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(10);

const MEMBER_LIST: &str = "/etcdserverpb.Cluster/MemberList";

/// etcd's `ResponseHeader`, which says who answered.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Header {
    #[prost(uint64, tag = "1")]
    pub cluster_id: u64,
    #[prost(uint64, tag = "2")]
    pub member_id: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Member {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// This is empty until the member has started.
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, repeated, tag = "3")]
    pub peer_urls: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub client_urls: Vec<String>,
    /// A learner receives the data, but does not vote.
    #[prost(bool, tag = "5")]
    pub is_learner: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct MemberList {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(message, repeated, tag = "2")]
    pub members: Vec<Member>,
}

/// etcd's `StatusResponse`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Status {
    /// The id of the leader that this member knows, or 0 if it knows none.
    #[prost(uint64, tag = "4")]
    pub leader: u64,
    /// The member's alarms, such as a full disk.
    #[prost(string, repeated, tag = "8")]
    pub errors: Vec<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct ListRequest {
    #[prost(bool, tag = "1")]
    linearizable: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
struct RemoveRequest {
    #[prost(uint64, tag = "1")]
    id: u64,
}

/// The PEM files of a client certificate.
pub struct Credentials {
    pub ca: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

#[derive(Clone)]
pub struct Client(Channel);

impl Client {
    /// The client connects at its first call.
    pub fn new(url: &str, credentials: &Credentials) -> Result<Self> {
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(&credentials.ca))
            .identity(Identity::from_pem(&credentials.certificate, &credentials.key))
            .domain_name(host_and_port(url).context("it is not a URL")?.0);
        Ok(Self(Endpoint::from_shared(url.to_owned())?.tls_config(tls).map_err(root_cause)?.connect_lazy()))
    }

    /// The member list as this member knows it, which may be stale.
    pub async fn local_members(&self) -> Result<MemberList> {
        self.call(MEMBER_LIST, ListRequest { linearizable: false }, TIMEOUT).await
    }

    /// The current member list. Only a member that is part of a quorum serves it.
    pub async fn quorum_members(&self) -> Result<MemberList> {
        self.call(MEMBER_LIST, ListRequest { linearizable: true }, TIMEOUT).await
    }

    pub async fn status(&self) -> Result<Status> {
        self.call("/etcdserverpb.Maintenance/Status", (), TIMEOUT).await
    }

    pub async fn remove(&self, id: u64) -> Result<()> {
        self.call("/etcdserverpb.Cluster/MemberRemove", RemoveRequest { id }, REMOVAL_TIMEOUT).await
    }

    async fn call<In, Out>(&self, path: &'static str, request: In, limit: Duration) -> Result<Out>
    where
        In: prost::Message + 'static,
        Out: prost::Message + Default + 'static,
    {
        let call = async {
            let mut grpc = Grpc::new(self.0.clone());
            grpc.ready().await.map_err(root_cause)?;
            let (request, path) = (tonic::Request::new(request), PathAndQuery::from_static(path));
            match grpc.unary(request, path, tonic_prost::ProstCodec::default()).await {
                Ok(answer) => Ok(answer.into_inner()),
                // A status with a source is a failure of the connection. One without is etcd's own answer.
                Err(status) if std::error::Error::source(&status).is_some() => Err(root_cause(status)),
                Err(status) => Err(anyhow!("{}", status.message())),
            }
        };
        timeout(limit, call).await.map_err(|_| anyhow!("no answer within {}s", limit.as_secs()))?
    }
}

/// Keeps only the innermost error, because the outer ones say no more than "transport error".
pub fn root_cause(error: impl Into<anyhow::Error>) -> anyhow::Error {
    anyhow!("{}", error.into().root_cause())
}

/// A URL's host and port.
pub fn host_and_port(url: &str) -> Option<(String, u16)> {
    let uri: Uri = url.parse().ok()?;
    Some((uri.host()?.trim_matches(['[', ']']).into(), uri.port_u16().unwrap_or(443)))
}
