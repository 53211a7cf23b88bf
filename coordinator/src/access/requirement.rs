//! Lists the role that each call and each page requires.

use kernelyard_reports::Role;

pub(super) enum Requirement {
    Nothing,
    Reading,
    AnyOf(&'static [Role]),
}

impl Requirement {
    /// Returns the roles that meet this requirement. A token needs only one of them.
    pub(super) fn roles(&self) -> &'static [Role] {
        match self {
            Self::Nothing | Self::Reading => &[Role::Read],
            Self::AnyOf(roles) => roles,
        }
    }
}

/// Returns what a request for `path` requires. Unlisted paths require an admin, so that a new call
/// is closed by default.
pub(super) fn requirement(path: &str) -> Requirement {
    let path = path.trim_start_matches('/').trim_start_matches("kernelyard.v1.");
    match path.split_once('/').unwrap_or((path, "")) {
        ("healthz", "") | ("grpc.health.v1.Health", _) => Requirement::Nothing,
        // A webhook is authenticated by its project's webhook secret instead of a token.
        ("hooks" | "assets", _) | ("sign-in" | "sign-out", "") => Requirement::Nothing,
        (
            "Runs",
            "GetRun" | "WatchRun" | "ListRuns" | "ReadLog" | "GetCell" | "ListAcceptances",
        )
        | (
            "Reports",
            "ListProjects" | "GetOverview" | "GetTable" | "GetMap" | "GetSinceLast" | "GetChanges",
        )
        | ("Nodes", "GetFleet")
        | ("Schedules", "ListSchedules")
        | ("" | "fleet" | "metrics", "")
        | ("api" | "projects" | "runs", _)
        | ("grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection", _) => {
            Requirement::Reading
        }
        // Queries and exports are too expensive to be public.
        ("Reports", "Query" | "Export") => Requirement::AnyOf(&[Role::Read]),
        // Source files are never public, and neither are artifacts, which may contain them. An agent
        // must also present the ticket of its attempt.
        ("Runs", "GetFile" | "ReadArtifact") | ("Bundles", "ReadBundle") | ("artifacts", _) => {
            Requirement::AnyOf(&[Role::Read])
        }
        ("Blobs", "Get") => Requirement::AnyOf(&[Role::Read, Role::Agent]),
        (
            "Runs",
            "Plan" | "Submit" | "Retry" | "Blame" | "Bisect" | "Compare" | "Gate" | "Survey"
            | "Accept" | "CancelRun",
        )
        | ("Bundles", "Merge" | "Import")
        | ("Schedules", "FireSchedule")
        | ("Blobs", "FindMissing" | "Put") => Requirement::AnyOf(&[Role::Submit]),
        ("Link", _) => Requirement::AnyOf(&[Role::Agent]),
        _ => Requirement::AnyOf(&[Role::Admin]),
    }
}
