//! A server's certificate and key.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;

use crate::rustls::pki_types::pem::{self, PemObject};
use crate::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use crate::rustls::{self, ServerConfig};

/// What [`Server::tls`](crate::Server::tls) needs to serve HTTPS.
///
/// For client certificates, several names or certificates that change, make one `from` a [`rustls::ServerConfig`]. It
/// offers HTTP/2 and HTTP/1.1 unless that names protocols of its own. That is also the way to a provider other than ring, such as
/// aws-lc for post-quantum key exchange.
#[derive(Clone)]
pub struct Tls(pub(crate) TlsAcceptor);

impl Tls {
    /// Reads a chain of certificates, the server's own first, and its private key. The two may be in one file.
    pub fn from_pem_files(certificates: impl AsRef<Path>, key: impl AsRef<Path>) -> io::Result<Tls> {
        let certificates = Pem::read(certificates.as_ref())?;
        let key = Pem::read(key.as_ref())?;
        Tls::from_parts(&certificates, &key)
    }

    /// As [`from_pem_files`](Self::from_pem_files), given the files' contents.
    pub fn from_pem(certificates: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> io::Result<Tls> {
        let certificates = Pem { name: "the first argument".into(), text: certificates.as_ref().into() };
        let key = Pem { name: "the second argument".into(), text: key.as_ref().into() };
        Tls::from_parts(&certificates, &key)
    }

    fn from_parts(certificates: &Pem, key: &Pem) -> io::Result<Tls> {
        // Named, because rustls will not choose if the program also builds another provider.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc takes far longer to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(io::Error::other)?.with_no_client_auth();
        let problem = match builder.with_single_cert(certificates.chain()?, key.private_key()?) {
            Ok(config) => return Ok(Tls::from(config)),
            Err(rustls::Error::InconsistentKeys(_)) => {
                format!("the key in {} does not belong to the first certificate in {}", key.name, certificates.name)
            }
            Err(rustls::Error::InvalidCertificate(error)) => {
                format!("the first certificate in {} cannot be used: {error}", certificates.name)
            }
            Err(error) => format!("the key in {} cannot be used: {error}", key.name),
        };
        Err(io::Error::new(io::ErrorKind::InvalidData, problem))
    }
}

impl From<ServerConfig> for Tls {
    fn from(mut config: ServerConfig) -> Tls {
        if config.alpn_protocols.is_empty() {
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        }
        Tls(Arc::new(config).into())
    }
}

impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

/// Text in PEM form, and what errors call it.
struct Pem {
    name: String,
    text: Vec<u8>,
}

impl Pem {
    fn read(path: &Path) -> io::Result<Pem> {
        let name = path.display().to_string();
        match std::fs::read(path) {
            Ok(text) => Ok(Pem { name, text }),
            Err(error) => Err(io::Error::new(error.kind(), format!("cannot read {name}: {error}"))),
        }
    }

    fn chain(&self) -> io::Result<Vec<CertificateDer<'static>>> {
        match Result::<Vec<_>, _>::from_iter(CertificateDer::pem_slice_iter(&self.text)) {
            Ok(chain) if chain.is_empty() => Err(self.explain(pem::Error::NoItemsFound, "certificate")),
            Ok(chain) => Ok(chain),
            Err(error) => Err(self.explain(error, "certificate")),
        }
    }

    fn private_key(&self) -> io::Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_slice(&self.text).map_err(|error| self.explain(error, "unencrypted private key"))
    }

    fn explain(&self, error: pem::Error, wanted: &str) -> io::Error {
        let name = &self.name;
        let problem = match error {
            pem::Error::NoItemsFound => format!("{name} has no {wanted} in PEM form"),
            pem::Error::MissingSectionEnd { .. } => format!("{name} is cut short: a BEGIN line has no END line"),
            error => format!("{name} is not valid PEM: {error}"),
        };
        io::Error::new(io::ErrorKind::InvalidData, problem)
    }
}
