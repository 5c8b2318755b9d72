//! Every route, declared once. The router and the OpenAPI description are both made from these lines, and the schemas
//! from the types that the handlers read and write.

use std::sync::Arc;

use axum::{
    Json as Body, Router,
    routing::{MethodRouter, get, post},
};
use odw_chain::EvmLink;
use odw_protocol::{
    Frame, Json, Refusal,
    document::{Agent, Axe, Desk, Document, HaltAll, Posture, Revoke, Suspension},
    feeds::{AxeRow, Listing, TapeRow},
    message::{Delivery, Page, Receipt, Reject, Retired, Sync},
};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{Row, board, feeds, private, register, status, tunnel};
use crate::{Shared, chain_events::ChainEvent, exchange::Post};

#[derive(Clone, Copy)]
enum Auth {
    None,
    Key,
    /// It gives more to a key that signs.
    Optional,
    Session,
}

struct Api {
    router: Router<Arc<Shared>>,
    paths: Value,
    schemas: SchemaGenerator,
}

impl Api {
    fn add<Answer: JsonSchema>(
        mut self,
        (method, path): (&str, &str),
        route: MethodRouter<Arc<Shared>>,
        auth: Auth,
        mut operation: Value,
    ) -> Self {
        let content = |schema| json!({"application/json": {"schema": schema}});
        operation["responses"] = json!({
            "200": {"description": "Done", "content": content(self.schemas.subschema_for::<Answer>())},
            "default": {"description": "A refusal: 4xx, or 503", "content": content(self.schemas.subschema_for::<Reject>())},
        });
        operation["operationId"] = path.trim_start_matches('/').replace('/', "_").into();
        operation["security"] = match auth {
            Auth::None => json!([]),
            Auth::Key => json!([{"key": []}]),
            Auth::Optional => json!([{}, {"key": []}]),
            Auth::Session => json!([{"session": []}]),
        };
        self.paths[path][method] = operation;
        Self { router: self.router.route(path, route), ..self }
    }

    fn get<Query: JsonSchema, Answer: JsonSchema>(
        mut self,
        path: &str,
        route: MethodRouter<Arc<Shared>>,
        auth: Auth,
        summary: &str,
    ) -> Self {
        let query = Query::json_schema(&mut self.schemas).to_value();
        let parameter = |(name, schema): (&String, &Value)| {
            let required = query["required"].as_array().is_some_and(|required| required.contains(&json!(name)));
            json!({"name": name, "in": "query", "required": required, "schema": schema})
        };
        let parameters: Value = query["properties"].as_object().into_iter().flatten().map(parameter).collect();
        self.add::<Answer>(("get", path), route, auth, json!({"summary": summary, "parameters": parameters}))
    }

    fn post<Answer: JsonSchema>(
        self,
        path: &str,
        route: MethodRouter<Arc<Shared>>,
        auth: Auth,
        body: Option<Value>,
        summary: &str,
    ) -> Self {
        let mut operation = json!({"summary": summary});
        if let Some(schema) = body {
            operation["requestBody"] = json!({"required": true, "content": {"application/json": {"schema": schema}}});
        }
        self.add::<Answer>(("post", path), route, auth, operation)
    }

    fn registry(self, kind: &str, verify: fn(&Json) -> Result<Post, Refusal>, schema: Value) -> Self {
        let route = post(move |shared, peer, text| register::register(verify, shared, peer, text));
        let summary = schema["description"].as_str().unwrap_or_default().to_owned();
        self.post::<register::Registered>(&format!("/reg/{kind}"), route, Auth::None, Some(schema), &summary)
    }

    fn document<D: Document + JsonSchema>(mut self, kind: &str, verify: fn(&Json) -> Result<Post, Refusal>) -> Self {
        let mut schema = D::json_schema(&mut self.schemas).to_value();
        (schema["properties"]["v"], schema["properties"]["sig"]) =
            (json!({"const": D::V}), json!(self.schemas.subschema_for::<odw_protocol::Signature>()));
        schema["required"].as_array_mut().into_iter().for_each(|required| required.extend([json!("v"), json!("sig")]));
        self.registry(kind, verify, schema)
    }
}

pub(super) fn all() -> Router<Arc<Shared>> {
    let mut schemas = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let (frame, messages) = (json!(schemas.subschema_for::<Frame>()), json!(schemas.subschema_for::<Vec<Value>>()));
    let receipts = json!(schemas.subschema_for::<Vec<Receipt>>());
    let api = Api { router: Router::new(), paths: json!({}), schemas }
        .get::<status::StatusQuery, status::Status>(
            "/status",
            get(status::status),
            Auth::Optional,
            "The relay's key, time and terms, or one conversation",
        )
        .post::<Delivery>(
            "/send",
            post(private::send),
            Auth::Key,
            Some(frame),
            "Send a frame; the answer comes once it is on disk",
        )
        .get::<private::TranscriptQuery, Page<Delivery>>(
            "/pub/cdp_msg",
            get(private::transcript),
            Auth::Key,
            "A conversation's frames, for its parties and their supervisors",
        )
        .get::<private::InboxQuery, Page<Row<Sync>>>(
            "/pub/inbox",
            get(private::inbox),
            Auth::Key,
            "The key's conversations, oldest first",
        )
        .get::<feeds::DirectoryQuery, Page<Listing, String>>(
            "/pub/directory",
            get(feeds::directory),
            Auth::None,
            "Desks and agents, in code order",
        )
        .get::<feeds::FeedQuery, Page<Json>>(
            "/pub/mandates",
            get(feeds::mandates),
            Auth::None,
            "Every mandate that an agent has countersigned",
        )
        .get::<feeds::FeedQuery, Page<Json>>(
            "/pub/revocations",
            get(feeds::revocations),
            Auth::None,
            "Revoked mandates, suspensions and pulled axes",
        )
        .get::<feeds::AxesQuery, Page<AxeRow, String>>(
            "/pub/axes",
            get(feeds::axes),
            Auth::None,
            "Live axes, in code order",
        )
        .get::<feeds::TapeQuery, Page<TapeRow>>(
            "/pub/tape",
            get(feeds::tape),
            Auth::None,
            "Confirmed deals, without parties or prices",
        )
        .get::<feeds::FeedQuery, Page<Row<ChainEvent>>>(
            "/pub/chain_events",
            get(feeds::chain_events),
            Auth::None,
            "What watched chains show of confirmed deals",
        )
        .get::<(), Page<Value>>(
            "/pub/templates",
            get(feeds::templates),
            Auth::None,
            "The settlement contracts: ABI, bytecode, code hashes and addresses",
        )
        .document::<Desk>("desk", |signed| Desk::verify(signed).map(Post::Desk))
        .document::<Agent>("agent", |signed| Agent::verify(signed).map(Post::Agent))
        .document::<HaltAll>("halt", |signed| HaltAll::verify(signed).map(Post::Halt))
        .document::<Revoke>("revoke", |signed| Revoke::verify(signed).map(Post::Revoke))
        .document::<Posture>("posture", |signed| Posture::verify(signed).map(Post::Posture))
        .document::<Axe>("axe", |signed| Axe::verify(signed).map(Post::Axe))
        .document::<Suspension>("suspend", |signed| Suspension::verify(signed).map(Post::Suspension))
        .registry("evmlink", |signed| EvmLink::read(signed).map(Post::Link), EvmLink::schema())
        .post::<Retired>(
            "/reg/receipts",
            post(register::receipts),
            Auth::None,
            Some(receipts),
            "Show a restored relay its receipts, so that the id of no lost conversation is used again",
        )
        .post::<tunnel::Opened>(
            "/tunnel",
            post(tunnel::open),
            Auth::None,
            None,
            "Open a session that carries the socket's messages over plain requests",
        )
        .post::<Value>(
            "/tunnel/send",
            post(tunnel::send),
            Auth::Session,
            Some(messages),
            "Send socket messages, in order",
        )
        .post::<Vec<Value>>(
            "/tunnel/poll",
            post(tunnel::poll),
            Auth::Session,
            None,
            "Wait for the socket's next messages; after a failure, open a new session",
        );
    let Api { router, paths, mut schemas } = api;
    let key = "`ODW pk:ts:sig`, where sig is the key's signature over `odw-http1|relay_pk|METHOD|path?query|ts`";
    let description = json!({
        "openapi": "3.1.0",
        "info": {"title": "ODW relay", "version": env!("CARGO_PKG_VERSION"), "description": "Frames also travel on the WebSocket at /ws."},
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": {
                "key": {"type": "apiKey", "in": "header", "name": "Authorization", "description": key},
                "session": {"type": "http", "scheme": "bearer"},
            },
        },
    });
    router
        .route("/openapi.json", get(async move || Body(description)))
        .route("/ws", get(super::upgrade))
        .merge(board::routes())
        .merge(crate::metrics::probes())
}
