//! The OpenAPI document, made from the routes and their handlers' types.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::credentials::TOKEN_HEADER;
use super::route::Handler;
use crate::serve::api;
use crate::serve::failure::Failure;

/// The OpenAPI 3.1 document of every endpoint. An operation's id is the endpoint's.
pub fn openapi() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let failure = json!({
        "description": "Refused or failed; `code` says why.",
        "content": { "application/json": { "schema": schemas.subschema_for::<Failure>() } },
    });
    let mut paths = json!({});
    for route in api::routes() {
        let mut operation = json!({
            "operationId": route.endpoint,
            "tags": [route.endpoint.group()],
            "summary": route.summary,
            "responses": { "default": { "$ref": "#/components/responses/Failure" } },
        });
        if let Handler::Public(_) = route.handler {
            operation["security"] = json!([]);
        }
        for describe in &route.describe {
            describe(&mut schemas, &mut operation);
        }
        paths[route.path][route.method.as_str().to_lowercase()] = operation;
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "jail serve", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "bearer": [] }, { "header": [] }],
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "responses": { "Failure": failure },
            "securitySchemes": {
                "bearer": { "type": "http", "scheme": "bearer" },
                "header": { "type": "apiKey", "in": "header", "name": TOKEN_HEADER },
            },
        },
    })
}

#[cfg(test)]
mod tests {
    use crate::serve::Endpoint;

    #[test]
    fn every_endpoint_has_one_route() {
        let routed: Vec<Endpoint> = crate::serve::api::routes().iter().map(|route| route.endpoint).collect();
        assert_eq!(routed, Endpoint::ALL);
    }
}
