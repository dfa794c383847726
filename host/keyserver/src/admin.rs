//! The routes for whoever has the token. None gives a secret back.

use cloister_attestation::{Policy, now};
use cloister_release::{MAX_SECRET, check_name};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::http::{Request, Response};
use crate::metrics::Counter;
use crate::records::{POLICY, Record, Records, Volume};
use crate::{Error, Service, random};

/// The body of a request about a volume.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VolumeTerms {
    pub key: Option<Digits>,
    pub root: Option<Digits>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Digits(#[serde(with = "hex")] pub [u8; 32]);

/// What was done, for the audit log, or the status and the reason for a refusal.
type Outcome = Result<(&'static str, Value), (u16, String)>;

impl Service {
    pub(crate) fn administer(&self, request: &Request) -> Result<Response, Error> {
        let parts: Vec<_> = request.path.split('/').collect();
        let (application, rest) = match (&*request.method, &parts[..]) {
            ("GET", ["", "v1", "applications"]) => return Ok(Response::json(&self.transaction(describe)?)),
            ("GET", ["", "v1", "audit"]) => {
                let after = if request.query.is_empty() { Some("0") } else { request.query.strip_prefix("after=") };
                return Ok(match after.and_then(|after| after.parse().ok()) {
                    Some(after) => Response::json(&self.transaction(|records| records.audit_page(after))?.into()),
                    None => Response::error(400, "the query is after=NUMBER"),
                });
            }
            (_, ["", "v1", "applications", application, rest @ ..]) => (*application, rest),
            _ => return Ok(Response::error(404, "there is no such route")),
        };
        if let Err(rule) = rest.iter().chain([&application]).try_for_each(|name| check_name(name)) {
            return Ok(Response::error(400, rule));
        }
        let outcome = self.transaction(|records| match change(records, request, application, rest)? {
            Ok((event, mut details)) => {
                (details["peer"], details["application"]) = (json!(request.peer), json!(application));
                records.audit(event, &details).map(Ok)
            }
            Err(refusal) => Ok(Err(refusal)),
        })?;
        Ok(match outcome {
            Ok(()) => {
                self.metrics.count(Counter::Changes);
                Response::json(&json!({}))
            }
            Err((status, reason)) => Response::error(status, &reason),
        })
    }
}

fn change(records: &mut Records<'_>, request: &Request, application: &str, rest: &[&str]) -> Result<Outcome, Error> {
    // The policy's lock keeps other changes to the application out, even to a record that does not exist yet.
    let exists = records.lock(application, POLICY)?.is_some();
    let name = rest.get(1).copied().unwrap_or(POLICY);
    let edited = match (&*request.method, rest) {
        ("PUT", []) => set_policy(&request.body),
        _ if !exists => Err((404, format!("there is no application {application}; give it a policy first"))),
        ("DELETE", []) if records.has_secrets(application)? => {
            Err((409, format!("{application} has secrets; remove them first")))
        }
        ("DELETE", []) => Ok((None, "application_removed", json!({}))),
        ("PUT", ["secrets", _]) => set_secret(records.lock(application, name)?, name, &request.body),
        ("DELETE", ["secrets", _]) => remove_secret(records.lock(application, name)?, name, request.query == "force"),
        ("PUT", ["volumes", _]) => add_volume(records.lock(application, name)?, name, &request.body, random()?),
        ("PUT", ["volumes", _, "root"]) => set_root(records.lock(application, name)?, name, &request.body),
        _ => Err((404, "there is no such route".into())),
    };
    match edited {
        Ok((Some(record), event, details)) => records.put(application, name, &record).map(|()| Ok((event, details))),
        Ok((None, event, details)) => records.remove(application, name).map(|()| Ok((event, details))),
        Err(refusal) => Ok(Err(refusal)),
    }
}

/// The record as it should become, and what to audit.
type Edit = Result<(Option<Record>, &'static str, Value), (u16, String)>;

fn set_policy(body: &[u8]) -> Edit {
    Policy::parse(body).map_err(|reason| (400, format!("the policy is faulty: {reason}")))?;
    let text = String::from_utf8_lossy(body);
    Ok((Some(Record::Policy(text.to_string())), "policy_set", json!({ "policy": text })))
}

fn set_secret(old: Option<Record>, name: &str, body: &[u8]) -> Edit {
    match old {
        _ if body.len() > MAX_SECRET => {
            Err((413, format!("a secret may have {MAX_SECRET} bytes; put more in a volume")))
        }
        Some(Record::Volume(_)) => Err((409, format!("{name} is a volume's key; choose another name"))),
        _ => Ok((Some(Record::Value(body.into())), "secret_set", json!({ "secret": name }))),
    }
}

fn remove_secret(old: Option<Record>, name: &str, is_forced: bool) -> Edit {
    match old {
        None => Err((404, format!("there is no secret {name}; `cloister keyserver show` lists them"))),
        Some(Record::Volume(_)) if !is_forced => {
            Err((409, format!("{name} is a volume's key, and its data goes with it; add --force")))
        }
        Some(_) => Ok((None, "secret_removed", json!({ "secret": name }))),
    }
}

fn terms(body: &[u8]) -> Result<VolumeTerms, (u16, String)> {
    serde_json::from_slice(body)
        .map_err(|_| (400, "the body is a JSON object, with a `key` or a `root` of 64 digits".into()))
}

fn add_volume(old: Option<Record>, name: &str, body: &[u8], new_key: [u8; 32]) -> Edit {
    let VolumeTerms { key, root } = terms(body)?;
    if old.is_some() {
        return Err((409, format!("{name} exists, and a volume's key is never replaced; choose another name")));
    }
    let volume = Volume { key: key.map_or(new_key, |key| key.0), root: root.map(|root| root.0), lease: None };
    Ok((Some(Record::Volume(volume)), "volume_added", json!({ "volume": name, "root": root })))
}

fn set_root(old: Option<Record>, name: &str, body: &[u8]) -> Edit {
    let VolumeTerms { key: None, root: Some(root) } = terms(body)? else {
        return Err((400, "give only a `root`".into()));
    };
    let Some(Record::Volume(old)) = old else {
        return Err((404, format!("there is no volume {name}; `cloister keyserver show` lists them")));
    };
    let details = json!({ "volume": name, "root": root, "previous_root": old.root.map(Digits) });
    Ok((Some(Record::Volume(Volume { root: Some(root.0), lease: None, ..old })), "root_set", details))
}

fn describe(records: &mut Records<'_>) -> Result<Value, Error> {
    let mut all = json!({});
    for (application, name, record) in records.all()? {
        let entry = &mut all[application];
        match record {
            Record::Policy(text) => entry["policy"] = text.into(),
            Record::Value(value) => entry["secrets"][name] = json!({ "size": value.len() }),
            Record::Volume(Volume { root, lease, .. }) => {
                let in_use = lease.is_some_and(|lease| now() < lease.until);
                entry["volumes"][name] = json!({ "root": root.map(Digits), "in_use": in_use });
            }
        }
    }
    Ok(all)
}
