//! `serve` and `agent`.

use kernelyard_agent::{Folders, Options, program};
use kernelyard_coordinator::Role;
use tokio::net::TcpListener;

use super::Ending;
use crate::{
    arguments::Serve,
    failure::{Exit, Failure},
    session, terminal,
};

pub(super) async fn serve(Serve { listen, patience }: Serve) -> Ending {
    if !listen.ip().is_loopback() {
        return Err(Failure::BadInput(format!(
            "{listen} is not a loopback address, and whoever reaches the coordinator can run commands \
             on its agents; listen on 127.0.0.1, and bring other machines in through an SSH tunnel"
        )));
    }
    let interrupted = program::interruption();
    let listener = TcpListener::bind(listen).await;
    let listener = listener
        .map_err(|error| Failure::BadInput(format!("cannot listen on {listen}: {error}")))?;
    let (_coordinator, routes, _) =
        session::start_services(&Folders::from_env(), Role::Fleet { patience }).await?;
    terminal::print(format!("listening on http://{}\n", listener.local_addr()?))?;
    let served =
        interrupted.run_until_cancelled(kernelyard_coordinator::serve(listener, routes)).await;
    served.transpose().map_err(Failure::trouble)?;
    Ok(Exit::Fine)
}

pub(super) async fn agent(url: Option<String>, options: Options) -> Ending {
    let url = url.ok_or_else(|| {
        Failure::bad_input("an agent needs --coordinator URL, as `kernelyard serve` prints it")
    })?;
    kernelyard_agent::work(session::connect(&url)?, &Folders::from_env(), options).await?;
    Ok(Exit::Fine)
}
