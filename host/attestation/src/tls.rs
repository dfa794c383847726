//! A TLS client that knows its server by evidence, and not by a name.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme};

/// The cryptography for all of Cloister's TLS.
#[allow(deprecated, reason = "rustls warns that it has no post-quantum exchange, and nor has a quote or a release")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A connection whose server has shown that it holds a certificate's key. Nothing has been sent on it, and nothing is known
/// of the certificate.
pub struct Unjudged {
    connection: ClientConnection,
    certificate: CertificateDer<'static>,
}

impl Unjudged {
    /// Shakes hands with the server called `host` on `socket`.
    pub fn connect(host: &str, socket: &mut TcpStream) -> io::Result<Self> {
        let verifier = Arc::new(Possession(provider().signature_verification_algorithms));
        let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = config.map_err(io::Error::other)?.dangerous().with_custom_certificate_verifier(verifier);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let mut connection =
            ClientConnection::new(config.with_no_client_auth().into(), name).map_err(io::Error::other)?;
        while connection.is_handshaking() {
            connection.complete_io(socket)?;
        }
        let certificate = connection.peer_certificates().and_then(<[_]>::first).cloned();
        Ok(Self { certificate: certificate.ok_or(io::Error::other("it sent no certificate"))?, connection })
    }

    /// The connection, if `judge` takes the certificate.
    pub fn admit<T, E>(
        self,
        judge: impl FnOnce(&CertificateDer<'_>) -> Result<T, E>,
    ) -> Result<(ClientConnection, T), E> {
        judge(&self.certificate).map(|verdict| (self.connection, verdict))
    }
}

/// Checks the handshake's signature, and leaves the certificate to [`Unjudged::admit`].
#[derive(Debug)]
struct Possession(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Possession {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
