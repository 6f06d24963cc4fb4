//! Trades a stored refresh token for new tokens.

use rmcp::transport::auth::{
    AuthError, CredentialStore, InMemoryCredentialStore, OAuthClientConfig, OAuthTokenResponse,
    StoredCredentials,
};

use super::{client::Client, failed, server::Server, store::Record, token::Issued};
use crate::credentials::{NoKey, Step};

/// The caller holds the store's lock and saves the result: the old refresh token may be spent by then.
pub(super) async fn request(client: &Client, server: &mut Server, record: &Record) -> Result<Issued, NoKey> {
    if server.issuer() != record.issuer {
        return Err(client.needs_login("the upstream has moved to another authorization server"));
    }
    let configured =
        client.identities()?.into_iter().find(|known| known.id.as_ref() == Some(&record.client_id));
    let mut config = OAuthClientConfig::new(&record.client_id, client.resource.as_str());
    let secret = configured.and_then(|identity| identity.secret).map(|secret| secret.expose().to_owned());
    config.client_secret = secret.or_else(|| record.client_secret.clone());
    match exchange(server, config, record).await {
        Ok(response) => Ok(Issued::new(client, "refresh_token", &response, record.tokens.scopes.clone())),
        Err(AuthError::TokenRefreshRejected(_) | AuthError::AuthorizationRequired) => {
            Err(client.needs_login("the authorization server has ended umcp's login"))
        }
        Err(error) if record.registered && error.to_string().contains("invalid_client") => {
            Err(client.needs_login("the authorization server no longer knows umcp"))
        }
        Err(error) => Err(failed(Step::Refresh, client.transport.explain(&error))),
    }
}

async fn exchange(
    server: &mut Server,
    config: OAuthClientConfig,
    record: &Record,
) -> Result<OAuthTokenResponse, AuthError> {
    let tokens = serde_json::json!({
        "token_type": "bearer",
        "access_token": record.tokens.access_token,
        "refresh_token": record.tokens.refresh_token,
    });
    let tokens = serde_json::from_value(tokens).ok();
    let stored = StoredCredentials::new(record.client_id.clone(), tokens, record.tokens.scopes.clone(), None);
    let store = InMemoryCredentialStore::new();
    store.save(stored.with_issuer(Some(record.issuer.clone()))).await?;
    server.manager.set_credential_store(store);
    server.manager.configure_client(config)?;
    server.manager.refresh_token().await
}
