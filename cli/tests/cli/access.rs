//! Tests access control: every call with every kind of token, TLS, and the isolation of agents from
//! each other.

use std::{collections::BTreeSet, process::Command};

use futures::{TryStreamExt, stream};
use kernelyard_model::Node;
use kernelyard_proto::{Connection, Credentials, DESCRIPTORS, PROTOCOL, v1};
use prost::Message;
use tonic::{Code, Request, Status, client::Grpc};

use crate::{
    engines::succeed,
    yard::{Yard, assert_contains, scripted, wait_until},
};

const ROLES: [&str; 4] = ["admin", "submit", "read", "agent"];
/// The roles that may make each call, besides `admin`. `reader` means any token that can read, or
/// anybody if reading needs no token.
const ALLOWED: [(&str, &str); 60] = [
    ("kernelyard.v1.Bundles/Import", "submit"),
    ("kernelyard.v1.Bundles/Merge", "submit"),
    ("kernelyard.v1.Bundles/ReadBundle", "submit read"),
    ("kernelyard.v1.Blobs/FindMissing", "submit"),
    ("kernelyard.v1.Blobs/Get", "submit read agent"),
    ("kernelyard.v1.Blobs/Put", "submit"),
    ("kernelyard.v1.Link/AppendLog", "agent"),
    ("kernelyard.v1.Link/Deliver", "agent"),
    ("kernelyard.v1.Link/GetTestTimes", "agent"),
    ("kernelyard.v1.Link/GetTree", "agent"),
    ("kernelyard.v1.Link/HandBack", "agent"),
    ("kernelyard.v1.Link/Leave", "agent"),
    ("kernelyard.v1.Link/PutTree", "agent"),
    ("kernelyard.v1.Link/Recall", "agent"),
    ("kernelyard.v1.Link/SettlePackages", "agent"),
    ("kernelyard.v1.Link/RejectTree", "agent"),
    ("kernelyard.v1.Link/Remember", "agent"),
    ("kernelyard.v1.Link/GetCompiled", "agent"),
    ("kernelyard.v1.Link/PutCompiled", "agent"),
    ("kernelyard.v1.Link/ReportActivity", "agent"),
    ("kernelyard.v1.Link/ReportHealthFailure", "agent"),
    ("kernelyard.v1.Link/Sync", "agent"),
    ("kernelyard.v1.Link/TakeOver", "agent"),
    ("kernelyard.v1.Nodes/Drain", ""),
    ("kernelyard.v1.Nodes/GetFleet", "reader"),
    ("kernelyard.v1.Nodes/Resume", ""),
    ("kernelyard.v1.Reports/Export", "submit read"),
    ("kernelyard.v1.Reports/GetChanges", "reader"),
    ("kernelyard.v1.Reports/GetOverview", "reader"),
    ("kernelyard.v1.Reports/GetSinceLast", "reader"),
    ("kernelyard.v1.Reports/GetTable", "reader"),
    ("kernelyard.v1.Reports/GetMap", "reader"),
    ("kernelyard.v1.Reports/ListProjects", "reader"),
    ("kernelyard.v1.Reports/Query", "submit read"),
    ("kernelyard.v1.Runs/Accept", "submit"),
    ("kernelyard.v1.Runs/Bisect", "submit"),
    ("kernelyard.v1.Runs/Blame", "submit"),
    ("kernelyard.v1.Runs/CancelRun", "submit"),
    ("kernelyard.v1.Runs/Compare", "submit"),
    ("kernelyard.v1.Runs/Gate", "submit"),
    ("kernelyard.v1.Runs/Survey", "submit"),
    ("kernelyard.v1.Runs/GetCell", "reader"),
    ("kernelyard.v1.Runs/GetFile", "submit read"),
    ("kernelyard.v1.Runs/GetRun", "reader"),
    ("kernelyard.v1.Runs/ListAcceptances", "reader"),
    ("kernelyard.v1.Runs/ListRuns", "reader"),
    ("kernelyard.v1.Runs/Plan", "submit"),
    ("kernelyard.v1.Runs/Prune", ""),
    ("kernelyard.v1.Runs/ReadArtifact", "submit read"),
    ("kernelyard.v1.Runs/ReadLog", "reader"),
    ("kernelyard.v1.Runs/Retry", "submit"),
    ("kernelyard.v1.Runs/Submit", "submit"),
    ("kernelyard.v1.Runs/WatchRun", "reader"),
    ("kernelyard.v1.Schedules/FireSchedule", "submit"),
    ("kernelyard.v1.Schedules/ListSchedules", "reader"),
    ("kernelyard.v1.Tokens/CreateToken", ""),
    ("kernelyard.v1.Tokens/ListTokens", ""),
    ("kernelyard.v1.Tokens/RevokeToken", ""),
    ("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "reader"),
    ("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "reader"),
];

fn connect(url: &str, token: Option<&String>) -> Connection {
    Connection::new(url, Credentials { token: token.cloned(), authority: None }).unwrap()
}

/// Makes a call with an empty message, which every call can decode, and returns its status code.
async fn call(connection: &Connection, path: &str) -> Code {
    let mut client = Grpc::new(connection.transport());
    client.ready().await.unwrap();
    let (path, codec) =
        (format!("/{path}").try_into().unwrap(), tonic_prost::ProstCodec::<(), ()>::default());
    code(client.streaming(Request::new(stream::iter([()])), path, codec).await)
}

fn code<T>(answer: Result<T, Status>) -> Code {
    answer.map_or_else(|status| status.code(), |_| Code::Ok)
}

/// Fetches a URL, and returns the HTTP status and the body.
fn get(url: &str, token: Option<&String>, options: &[&str]) -> (String, String) {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--write-out", "%{http_code}", url]).args(options);
    let mut body =
        succeed(curl.args(token.map(|token| format!("-Hauthorization: Bearer {token}"))));
    (body.split_off(body.len() - 3), body)
}

#[test]
fn the_permission_table_lists_every_call() {
    let files = prost_types::FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
    let services = files.iter().flat_map(|file| &file.service);
    let calls = services.flat_map(|service| {
        service
            .method
            .iter()
            .map(|call| format!("kernelyard.v1.{}/{}", service.name(), call.name()))
    });
    let listed = ALLOWED
        .iter()
        .map(|(path, _)| path.to_string())
        .filter(|path| path.starts_with("kernelyard"));
    assert_eq!(calls.collect::<BTreeSet<_>>(), listed.collect());
}

#[tokio::test]
async fn every_call_and_route_is_tried_with_no_token_a_revoked_one_and_each_role() {
    let yard = Yard::offline("");
    let revoked = yard.token("admin");
    yard.run(&format!("token revoke {revoked}"), 0);
    let mut callers =
        vec![("nobody", None), ("revoked", Some(revoked)), ("unknown", Some("ky_0".into()))];
    callers.extend(ROLES.map(|role| (role, Some(yard.token(role)))));

    for option in ["", "--private", "--public"] {
        let server = yard.serve(&format!("--listen 127.0.0.1:0 {option}"));
        for (caller, token) in &callers {
            let refusal = |allowed: &str| match (*caller, allowed) {
                ("revoked" | "unknown", _) => Some(Code::Unauthenticated),
                ("admin", _) | ("submit" | "read", "reader") => None,
                (_, "reader") if option == "--public" => None,
                ("nobody", "reader") if option.is_empty() => None,
                ("nobody", _) => Some(Code::Unauthenticated),
                _ => (!allowed.split(' ').any(|role| role == *caller))
                    .then_some(Code::PermissionDenied),
            };
            let connection = connect(&server.url, token.as_ref());
            for (path, allowed) in ALLOWED {
                let answer = call(&connection, path).await;
                assert_ne!(answer, Code::Unimplemented, "{path}");
                let refused = [Code::Unauthenticated, Code::PermissionDenied].contains(&answer);
                assert_eq!(
                    refused.then_some(answer),
                    refusal(allowed),
                    "{path} by {caller} {option}"
                );
            }
            for path in ["grpc.health.v1.Health/Check", "grpc.health.v1.Health/Watch"] {
                assert_eq!(call(&connection, path).await, Code::Ok);
            }
            let status =
                |route: &str| get(&format!("{}/{route}", server.url), token.as_ref(), &[]).0;
            let expected = refusal("reader")
                .map_or("200", |code| if code == Code::Unauthenticated { "401" } else { "403" });
            assert_eq!(
                ["metrics", "healthz", "kernelyard.v1.Runs/ListRuns"].map(status),
                [expected, "200", "404"]
            );
            assert_eq!(["", "fleet", "api/v1/projects"].map(status), [expected; 3]);
            assert_eq!(["sign-in", "assets/style.css"].map(status), ["200"; 2]);
            // The run does not exist, and a webhook accepts only POST.
            let missing = if expected == "200" { "404" } else { expected };
            assert_eq!(
                ["runs/1", "runs/1/cells/a", "hooks/a"].map(status),
                [missing, missing, "405"]
            );
        }
    }
    let database = ["db", "db-wal"].map(|extension| {
        std::fs::read(yard.path(&format!("home/kernelyard.{extension}"))).unwrap_or_default()
    });
    let token = callers[3].1.as_ref().unwrap();
    let stored = String::from_utf8_lossy(&database.concat()).into_owned();
    assert!(stored.contains(&token[..15]) && !stored.contains(&token[15..]));
}

#[tokio::test]
async fn an_upload_that_ends_within_a_blob_is_refused() {
    let (yard, server) = Yard::offline("").in_a_fleet("");
    let piece = v1::BlobPiece { digest: "0".repeat(64), data: "the start".into(), last: false };
    let mut blobs = connect(&server.url, Some(&yard.token("submit"))).blobs();
    let refusal = blobs.put(stream::iter([piece])).await.unwrap_err();
    assert_contains(refusal.message(), "ends within a blob");
}

#[tokio::test]
async fn an_agent_can_touch_only_its_own_attempts_and_their_blobs() {
    let (yard, server) = Yard::offline(&scripted("", "true")).in_a_fleet("");
    let tokens = [yard.token("agent"), yard.token("agent")];
    let [own, other] = tokens.each_ref().map(|token| connect(&server.url, Some(token)));
    let first = yard.run("run --detach --json", 0).json();
    yard.write("project/private", "of a later run");
    let second = yard.run("run --detach --json", 0).json();
    let sync = |agent: &str| v1::SyncRequest {
        protocol: PROTOCOL,
        agent: agent.into(),
        node: Some(
            Node { name: agent.into(), machine: agent.into(), slots: 1, ..Node::default() }.into(),
        ),
        ..Default::default()
    };
    let orders = own.link().sync(sync("own")).await.unwrap().into_inner();
    own.link().sync(sync("twin")).await.unwrap();
    let ticket = |agent: &str| {
        Some(v1::Ticket { agent: agent.into(), attempt: orders.assignments[0].attempt })
    };

    let fetch = async |connection: &Connection, ticket, run: &serde_json::Value| {
        let digests = vec![run["source"].as_str().unwrap().to_owned()];
        let pieces = connection.blobs().get(v1::GetBlobsRequest { digests, ticket }).await?;
        pieces.into_inner().try_collect::<Vec<_>>().await
    };
    let log = |ticket, offset| v1::AppendLogRequest {
        ticket,
        step: 0,
        offset,
        data: "x".into(),
        artifact: None,
    };
    for (connection, agent) in [(&other, "own"), (&other, "other"), (&own, "twin")] {
        let (mut link, ticket) = (connection.link(), ticket(agent));
        let tree = v1::PutTreeRequest { ticket: ticket.clone(), ..Default::default() };
        let answers = [
            code(link.append_log(log(ticket.clone(), 0)).await),
            code(
                link.deliver(v1::DeliverRequest { ticket: ticket.clone(), ..Default::default() })
                    .await,
            ),
            code(
                link.report_health_failure(v1::ReportHealthFailureRequest {
                    ticket: ticket.clone(),
                    ..Default::default()
                })
                .await,
            ),
            code(
                link.report_activity(v1::ReportActivityRequest {
                    ticket: ticket.clone(),
                    activity: None,
                })
                .await,
            ),
            code(
                link.hand_back(v1::HandBackRequest {
                    ticket: ticket.clone(),
                    reason: String::new(),
                })
                .await,
            ),
            code(link.put_tree(tree).await),
            code(link.get_tree(v1::GetTreeRequest { ticket: ticket.clone(), offset: 0 }).await),
            code(link.reject_tree(ticket.clone().unwrap()).await),
            code(fetch(connection, ticket, &first).await),
        ];
        assert_eq!(answers, [Code::FailedPrecondition; 9], "as {agent}");
    }
    let mut namesake = sync("other");
    namesake.node.as_mut().unwrap().name = "own".into();
    assert_contains(
        other.link().sync(namesake).await.unwrap_err().message(),
        "another machine is called own",
    );
    assert_eq!(code(other.link().sync(sync("own")).await), Code::PermissionDenied);
    assert_eq!(
        code(other.link().leave(v1::LeaveRequest { agent: "own".into() }).await),
        Code::PermissionDenied
    );

    assert_eq!(code(fetch(&own, ticket("own"), &first).await), Code::Ok);
    assert_eq!(code(fetch(&own, ticket("own"), &second).await), Code::PermissionDenied);
    assert_eq!(code(own.link().append_log(log(ticket("own"), 0)).await), Code::Ok);
    assert_eq!(
        code(own.link().append_log(log(ticket("own"), 10 << 20)).await),
        Code::InvalidArgument
    );
    let vast = v1::PlanRequest { file: " ".repeat(5 << 20), ..Default::default() };
    assert_eq!(
        code(connect(&server.url, Some(&yard.token("submit"))).runs().plan(vast).await),
        Code::OutOfRange
    );
}

#[test]
fn an_agent_whose_token_is_revoked_stops_and_says_why() {
    let (yard, _server) = Yard::offline("").in_a_fleet("");
    let token = yard.run("token create --role agent --name rack-1", 0).stdout;
    let agent =
        yard.connect("node", yard.agent_command("node", "").env("KERNELYARD_TOKEN", &token));
    let listed = yard.run("token list --json", 0).json();
    assert_eq!([&listed[1]["id"], &listed[1]["name"]], [&token[..15], "rack-1"]);
    yard.run(&format!("token revoke {}", &token[..15]), 0);
    agent.finish(2);
    assert_contains(
        &yard.read("node.log"),
        &format!("refuses this agent: the token {} has been revoked", &token[..15]),
    );
    assert_contains(
        &yard.env("KERNELYARD_TOKEN", "").run("cancel 1", 2).stderr,
        "token create --role submit",
    );
}

#[test]
fn over_tls_a_run_passes_and_is_counted_and_an_unknown_certificate_is_refused() {
    let yard = Yard::offline(&scripted("name = 'a \"b\" c'", "true"));
    if !yard.certify("127.0.0.1") {
        return;
    }
    yard.write("serve.toml", "tls_cert = 'cert.pem'\ntls_key = 'key.pem'");
    let certificate = yard.path("cert.pem").display().to_string();
    let (yard, server) = yard.in_a_fleet("--config ../serve.toml");
    assert_contains(&yard.run("runs", 3).stderr, "name its certificate in KERNELYARD_CA");
    let in_the_clear = format!("runs --coordinator {}", server.url.replace("https", "http"));
    wait_until(|| yard.run(&in_the_clear, 3).stderr.contains("use https://"));

    let yard = yard.env("KERNELYARD_CA", &certificate);
    let metrics = || {
        get(&format!("{}/metrics", server.url), None, &["--http1.1", "--cacert", &certificate]).1
    };
    yard.run("run --detach", 0);
    assert_contains(
        &metrics(),
        r#"kernelyard_jobs_queued{priority="normal",project="a \"b\" c"} 1"#,
    );
    let _agent = yard.agent("node", "");
    wait_until(|| metrics().contains(r#"kernelyard_runs_ended_total{verdict="pass"} 1"#));
    assert_contains(&metrics(), r#"kernelyard_nodes{state="idle"} 1"#);
}
