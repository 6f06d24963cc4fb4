//! An agent of either era that hides nothing of what it receives.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use super::exchange::{HttpClient, client};
use super::{Answer, Era, Exchange, LEGACY_VERSION, Legacy, MODERN_VERSION, Modern, merge, meta};

pub struct Agent {
    pub url: String,
    pub era: Era,
    pub session: Option<String>,
    /// The result of `initialize` or `server/discover`.
    pub server: Value,
    version: String,
    capabilities: Value,
    headers: Vec<(String, String)>,
    last_id: AtomicU64,
    client: HttpClient,
}

impl Agent {
    pub fn new(url: &str, era: Era) -> Self {
        Self {
            url: url.into(),
            era,
            session: None,
            server: Value::Null,
            version: if era == Legacy { LEGACY_VERSION } else { MODERN_VERSION }.into(),
            capabilities: json!({}),
            headers: Vec::new(),
            last_id: AtomicU64::new(0),
            client: client(),
        }
    }

    pub fn version(self, version: &str) -> Self {
        Self { version: version.into(), ..self }
    }

    pub fn capabilities(self, capabilities: Value) -> Self {
        Self { capabilities, ..self }
    }

    /// Declares every kind of question.
    pub fn answering(self) -> Self {
        self.capabilities(json!({"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}))
    }

    /// A header for every request.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The request that opens this era's conversation.
    pub fn greeting(&self) -> Value {
        let client = json!({"name": "test-agent", "version": "1"});
        let hello =
            json!({"protocolVersion": self.version, "capabilities": self.capabilities, "clientInfo": client});
        match self.era {
            Legacy => self.message("initialize", hello),
            Modern => self.message("server/discover", json!({})),
        }
    }

    pub async fn connect(mut self) -> Self {
        let answer = self.post(&self.greeting()).finish().await;
        self.server = answer.result().clone();
        if self.era == Legacy {
            self.session = Some(answer.header("mcp-session-id").into());
            self.notify("notifications/initialized", json!({})).await;
        }
        self
    }

    /// A request under the next id, with the `_meta` that the era requires.
    pub fn message(&self, method: &str, mut params: Value) -> Value {
        if self.era == Modern {
            let required =
                json!({meta("protocolVersion"): self.version, meta("clientCapabilities"): self.capabilities});
            params = merge(json!({"_meta": required}), params);
        }
        let id = self.last_id.fetch_add(1, Ordering::Relaxed);
        json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
    }

    /// Sends `body` with the headers that belong to `message`. `overrides` replace those; an empty one removes.
    pub fn send(&self, verb: &str, message: &Value, overrides: &[(&str, &str)], body: &str) -> Exchange {
        let mut headers = vec![
            ("content-type", "application/json"),
            ("accept", "application/json, text/event-stream"),
            ("mcp-session-id", self.session.as_deref().unwrap_or("")),
        ];
        if self.era == Modern || self.session.is_some() {
            headers.push(("mcp-protocol-version", &self.version));
        }
        if self.era == Modern {
            let name = ["name", "uri", "taskId"].iter().find_map(|key| message["params"][key].as_str());
            headers.push(("mcp-method", message["method"].as_str().unwrap_or("")));
            headers.push(("mcp-name", name.unwrap_or("")));
        }
        headers.extend(self.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        headers.retain(|(name, _)| !overrides.iter().any(|(other, _)| other.eq_ignore_ascii_case(name)));
        headers.extend(overrides);
        headers.retain(|(_, value)| !value.is_empty());
        let mut exchange = Exchange::begin(&self.client, verb, &self.url, &headers, body);
        exchange.id = message["id"].clone();
        exchange
    }

    pub fn post(&self, message: &Value) -> Exchange {
        self.post_with(message, &[])
    }

    pub fn post_with(&self, message: &Value, overrides: &[(&str, &str)]) -> Exchange {
        self.send("POST", message, overrides, &message.to_string())
    }

    pub fn begin(&self, method: &str, params: Value) -> Exchange {
        self.post(&self.message(method, params))
    }

    /// Starts a tool call that asks for progress under the token `"p"`.
    pub fn begin_call(&self, tool: &str, arguments: Value) -> Exchange {
        self.begin(
            "tools/call",
            json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": "p"}}),
        )
    }

    pub async fn request(&self, method: &str, params: Value) -> Answer {
        self.begin(method, params).finish().await
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Answer {
        self.request("tools/call", json!({"name": tool, "arguments": arguments})).await
    }

    /// Calls a tool and answers its questions (`method` and `params`) as the era has it.
    pub async fn call_answering(
        &self,
        tool: &str,
        arguments: Value,
        answer: &dyn Fn(&Value) -> Value,
    ) -> Answer {
        let call = json!({"name": tool, "arguments": arguments});
        let mut params = call.clone();
        loop {
            let mut exchange = self.begin("tools/call", params);
            while let Some(message) = exchange.next().await {
                if message.get("method").is_some() && message.get("id").is_some() {
                    assert_eq!(self.era, Legacy, "a modern agent was sent a request: {message}");
                    self.respond(&message["id"], answer(&message)).await;
                }
            }
            let round = exchange.finish().await;
            let result = &round.message["result"];
            if result["resultType"] != "input_required" {
                return round;
            }
            assert_eq!(self.era, Modern, "a legacy agent was sent {result}");
            params = call.clone();
            for (key, question) in result["inputRequests"].as_object().into_iter().flatten() {
                params["inputResponses"][key] = answer(question);
            }
            if let Some(state) = result.get("requestState") {
                params["requestState"] = state.clone();
            }
        }
    }

    pub async fn notify(&self, method: &str, params: Value) {
        self.deliver(json!({"jsonrpc": "2.0", "method": method, "params": params})).await;
    }

    pub async fn respond(&self, id: &Value, result: Value) {
        self.deliver(json!({"jsonrpc": "2.0", "id": id, "result": result})).await;
    }

    pub async fn deliver(&self, message: Value) {
        let answer = self.post(&message).finish().await;
        assert_eq!(answer.status, 202, "{}", answer.raw);
    }

    /// The items of a list, such as `("prompts/list", "prompts")`.
    pub async fn list(&self, method: &str, field: &str) -> Vec<Value> {
        self.request(method, json!({})).await.result()[field].as_array().unwrap().clone()
    }

    pub async fn tools(&self) -> Vec<Value> {
        self.list("tools/list", "tools").await
    }

    pub async fn tool_names(&self) -> Vec<String> {
        self.tools().await.iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }

    /// Opens the stream for list changes and for updates of `uris`: a GET or a `subscriptions/listen`.
    pub async fn listen(&self, uris: &[&str]) -> Exchange {
        if self.era == Modern {
            let filter = json!({
                "toolsListChanged": true, "promptsListChanged": true, "resourcesListChanged": true,
                "resourceSubscriptions": uris,
            });
            let mut stream = self.begin("subscriptions/listen", json!({"notifications": filter}));
            stream.expect("notifications/subscriptions/acknowledged").await;
            return stream;
        }
        let mut stream = self.send("GET", &Value::Null, &[("content-type", "")], "");
        assert_eq!(stream.status().await, 200);
        for uri in uris {
            self.request("resources/subscribe", json!({"uri": uri})).await.result();
        }
        stream
    }

    pub async fn end_session(&self) -> Answer {
        self.send("DELETE", &Value::Null, &[("content-type", "")], "").finish().await
    }
}
