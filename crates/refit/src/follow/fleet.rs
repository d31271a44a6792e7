//! `refit status --watch`.

use std::cell::RefCell;
use std::convert::Infallible;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1;
use refit_api::{ClusterUpgrade, NodeUpdate};
use refit_runtime::{Full, Index, Metrics, Scope, Table, Unknown, clock};
use refit_upgrade::observe::Node;
use refit_upgrade::observe::components::{self, Component};

use super::watch::watch;
use crate::args::Status;
use crate::connection::Connection;
use crate::leases::{self, Leader};
use crate::show::{self, Glance, Screen, Timeline};
use crate::{families, signals};

/// For the other families' notes, which are listed and not watched.
const REFRESH: Duration = Duration::from_secs(15);

/// Ends at Ctrl-C.
pub async fn follow_fleet(connection: &Connection, args: &Status) -> Result<ExitCode> {
    let interrupted = signals::interrupted()?;
    connection.server_version().await?;
    let Connection { client, namespace, .. } = connection;
    let upgrades = Index::of::<ClusterUpgrade>(client, Scope::namespace(namespace));
    let nodes = Index::<Node>::of::<v1::Node>(client, Scope::default());
    let planes = Index::<Component>::of::<v1::Pod>(client, Component::scope());
    let leases = Index::<Full<Lease>>::of::<Lease>(client, leases::scope(None));
    let (screen, others) = (Screen::open(), RefCell::new(Vec::new()));

    let draw = |upgrades: Vec<&ClusterUpgrade>, updates: Vec<&NodeUpdate>| {
        let (others, nodes) = (others.borrow(), nodes.snapshot());
        let nodes = nodes.map(|nodes| components::join(&nodes, &planes.snapshot().unwrap_or_default()));
        let leaders: Option<Vec<_>> = leases
            .snapshot()
            .ok()
            .map(|all| all.iter().filter_map(|it| Leader::of(it, clock::now())).collect());
        let glance = Glance {
            cluster: &connection.cluster,
            nodes: nodes.as_deref().ok(),
            leaders: leaders.as_deref(),
            upgrades,
            updates,
            notes: &others,
        };
        // A log gets no clocks, which would make every second a new frame.
        let now = screen.is_live().then(clock::now);
        screen.draw(if args.timeline {
            show::timelines(&Timeline::all(&glance.updates, now), screen.size())
        } else {
            glance.lines(screen.size(), now)
        });
    };
    let look = |upgrades: &Table<Full<ClusterUpgrade>>, mut updates: Vec<&NodeUpdate>| {
        let upgrades = upgrades.iter().filter(|upgrade| args.names(upgrade));
        let upgrades: Vec<_> = upgrades.map(|upgrade| &upgrade.view.0).collect();
        updates.retain(|update| args.shows(update, &upgrades, namespace));
        draw(upgrades, updates);
        Ok(None::<Infallible>)
    };
    let outage = |why: &Unknown, _| match why {
        Unknown::Absent(_) => draw(Vec::new(), Vec::new()),
        _ => screen.draw(vec![show::outage(&connection.cluster, why)]),
    };
    let refresh = async {
        while args.which.name.is_none() && !args.timeline {
            others.replace(Box::pin(families::notes(connection)).await);
            tokio::time::sleep(REFRESH).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        failure = watch(upgrades, connection.asked_scope(), look, outage) => match failure? {},
        never = nodes.clone().watch(Metrics::default()) => match never {},
        never = planes.clone().watch(Metrics::default()) => match never {},
        never = leases.clone().watch(Metrics::default()) => match never {},
        never = refresh => never,
        () = interrupted => Ok(ExitCode::SUCCESS),
    }
}
