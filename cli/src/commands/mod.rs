//! Dispatches the parsed command line to the function that implements each command.

mod artifacts;
mod backup;
mod blame_bisect;
mod cache;
mod doctor;
mod example;
mod explain;
mod fleet;
mod gate;
mod import;
mod init;
mod latest;
mod lock;
mod logs;
mod manual;
mod merge;
mod outputs;
mod perf;
mod plan;
mod results;
mod run;
mod run_driver;
mod runs;
mod schedules;
mod selftest;
mod serve;
mod shell;
mod site;
mod survey;
mod table;
mod token;
mod tools;

use kernelyard_agent::program::Logging;

use crate::{
    arguments::{Arguments, Command, Init},
    failure::{Exit, Failure},
    session::Session,
};

type CommandResult = Result<Exit, Failure>;

pub(crate) async fn dispatch(Arguments { coordinator, command }: Arguments) -> CommandResult {
    match &command {
        Command::Serve(serve) => serve.logging.start("info"),
        Command::Agent(agent) => agent.logging.start("info"),
        _ => Logging::default().start("warn"),
    }
    let coordinator = coordinator.filter(|url| !url.is_empty());
    match command {
        Command::Init(Init { path, example: Some(name) }) => example::example(&name, path).await,
        Command::Init(Init { path, example: None }) => {
            init::init(&path.unwrap_or(".".into())).await
        }
        Command::Completions { shell } => manual::completions(shell),
        Command::Schema => manual::schema(),
        Command::ManPages { folder } => manual::pages(&folder),
        Command::Shell(arguments) => {
            shell::shell(&Session::open(coordinator).await?, arguments).await
        }
        Command::Cache(arguments) => cache::cache(coordinator, arguments).await,
        Command::Run(arguments) => run::run(coordinator, arguments).await,
        Command::Gate(arguments) => gate::gate(coordinator, arguments).await,
        Command::Merge(arguments) => {
            merge::merge(&Session::open(coordinator).await?, arguments).await
        }
        Command::Import(arguments) => import::import(coordinator, arguments).await,
        Command::Explain(arguments) => explain::explain(arguments),
        Command::Doctor(arguments) => doctor::doctor(arguments).await,
        Command::Selftest(arguments) => selftest::selftest(arguments).await,
        Command::Blame(arguments) => {
            blame_bisect::blame(&Session::open(coordinator).await?, arguments).await
        }
        Command::Bisect(arguments) => blame_bisect::bisect(coordinator, arguments).await,
        Command::Survey(arguments) => survey::survey(coordinator, arguments).await,
        Command::Perf(perf) => perf::perf(coordinator, perf).await,
        Command::Lock(arguments) => lock::lock(coordinator, arguments).await,
        Command::Plan(arguments) => plan::plan(coordinator, arguments).await,
        Command::Show(arguments) => run::show(&Session::open(coordinator).await?, arguments).await,
        Command::Retry(arguments) => {
            run::retry(&Session::open(coordinator).await?, arguments).await
        }
        Command::Cancel { run } => run::cancel(&Session::open(coordinator).await?, run).await,
        Command::Runs(arguments) => runs::runs(&Session::open(coordinator).await?, arguments).await,
        Command::Logs(arguments) => logs::logs(&Session::open(coordinator).await?, arguments).await,
        Command::Artifacts(arguments) => {
            artifacts::artifacts(&Session::open(coordinator).await?, arguments).await
        }
        Command::Table(arguments) => {
            table::table(&Session::open(coordinator).await?, arguments).await
        }
        Command::Site(arguments) => site::site(&Session::open(coordinator).await?, arguments).await,
        Command::Query(arguments) => {
            results::query(&Session::open(coordinator).await?, arguments).await
        }
        Command::Export { folder } => {
            results::export(&Session::open(coordinator).await?, &folder).await
        }
        Command::Prune { older_than } => {
            results::prune(&Session::open(coordinator).await?, older_than).await
        }
        Command::QueryWorker => {
            let status = tokio::task::spawn_blocking(kernelyard_analysis::work).await;
            Ok(Exit::OfCommand(status.map_err(Failure::infra_error)??))
        }
        Command::Serve(arguments) => serve::serve(arguments).await,
        Command::Agent(agent) => fleet::agent(coordinator, agent.options).await,
        Command::Fleet(arguments) => fleet::fleet(coordinator, arguments).await,
        Command::Schedules(arguments) => schedules::schedules(coordinator, arguments).await,
        Command::Backup(arguments) => backup::backup(arguments).await,
        Command::Restore(arguments) => backup::restore(arguments).await,
        Command::Token(arguments) => token::token(coordinator, arguments).await,
    }
}
