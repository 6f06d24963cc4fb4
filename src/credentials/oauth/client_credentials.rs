//! The grant with which umcp signs in as itself, by a secret or a signed JWT.

use rmcp::transport::auth::{AuthError, ClientCredentialsConfig, JwtSigningAlgorithm, OAuthTokenResponse};

use super::{
    add_scopes,
    client::{Client, Identity},
    failed,
    server::Server,
    token::Issued,
};
use crate::credentials::{NoKey, Step};

const AUTH_METHODS: &str = "token_endpoint_auth_methods_supported";

/// Asks with each configured identity until one is accepted.
pub(super) async fn request(
    client: &Client,
    server: &mut Server,
    more_scopes: &[String],
) -> Result<Issued, NoKey> {
    if !server.published && client.settings.token_url.is_none() {
        return Err(failed(Step::Discovery, "the upstream names no authorization server"));
    }
    let mut scopes = client.settings.scopes.clone();
    if scopes.is_empty() {
        scopes = server.manager.select_initial_scopes(&[]).await;
        scopes.retain(|scope| scope != "offline_access");
    }
    add_scopes(&mut scopes, more_scopes);
    let mut cause = String::new();
    for identity in client.identities()? {
        match exchange(server, &config(client, server, identity, &scopes)).await {
            Ok(response) => return Ok(Issued::new(client, "client_credentials", &response, scopes)),
            Err(error) => cause = client.transport.explain(&error),
        }
    }
    Err(failed(Step::Token, cause))
}

async fn exchange(
    server: &mut Server,
    config: &ClientCredentialsConfig,
) -> Result<OAuthTokenResponse, AuthError> {
    if server.published || !matches!(config, ClientCredentialsConfig::ClientSecret { .. }) {
        return exchange_once(server, config).await;
    }
    // Without metadata only trying tells how a server wants the secret. The way that worked is kept.
    let post_first =
        server.metadata.additional_fields.get(AUTH_METHODS).is_some_and(|way| way[0] == "client_secret_post");
    let mut ask = async |post: bool| {
        let way = if post { "client_secret_post" } else { "client_secret_basic" };
        server.metadata.additional_fields.insert(AUTH_METHODS.to_owned(), serde_json::json!([way]));
        server.manager.set_metadata(server.metadata.clone());
        exchange_once(server, config).await
    };
    match ask(post_first).await {
        Err(error) if !error.to_string().contains("Request failed") => {
            ask(!post_first).await.map_err(|_| error)
        }
        result => result,
    }
}

async fn exchange_once(
    server: &mut Server,
    config: &ClientCredentialsConfig,
) -> Result<OAuthTokenResponse, AuthError> {
    server.manager.validate_client_credentials_metadata(config)?;
    server.manager.configure_client_credentials(config)?;
    server.manager.exchange_client_credentials(config).await
}

fn config(
    client: &Client,
    server: &Server,
    identity: Identity,
    scopes: &[String],
) -> ClientCredentialsConfig {
    let client_id = identity.id.unwrap_or_default();
    let (scopes, resource) = (scopes.to_vec(), Some(server.resource.clone()));
    let Some(key) = identity.private_key else {
        let client_secret = identity.secret.map(|secret| secret.expose().to_owned()).unwrap_or_default();
        return ClientCredentialsConfig::ClientSecret { client_id, client_secret, scopes, resource };
    };
    let signing_algorithm = match client.settings.signing_algorithm.as_deref() {
        Some("RS384") => JwtSigningAlgorithm::RS384,
        Some("RS512") => JwtSigningAlgorithm::RS512,
        Some("ES256") => JwtSigningAlgorithm::ES256,
        Some("ES384") => JwtSigningAlgorithm::ES384,
        _ => JwtSigningAlgorithm::RS256,
    };
    let (signing_key, token_endpoint_audience) = (key.expose().into(), Some(server.issuer().to_owned()));
    ClientCredentialsConfig::PrivateKeyJwt {
        client_id,
        signing_key,
        signing_algorithm,
        token_endpoint_audience,
        scopes,
        resource,
    }
}
