//! The figures that every benchmark has.

use std::time::Duration;

use anyhow::Result;
use refit_sandbox::{ControlPlane, RequestLog, Usage, User};

use super::figure::Figure;
use crate::refit::Running;

/// Long enough for the last events and clearing up, so that they count too.
const REST: Duration = Duration::from_secs(3);

/// What one `refit run` has cost since it started.
pub struct Cost {
    pub cpu: Figure,
    pub peak: Figure,
    pub resting: Figure,
    pub reads: Figure,
    pub writes: Figure,
}

impl Cost {
    /// Lets it rest first.
    pub async fn so_far(operator: &mut Running, plane: &ControlPlane) -> Result<Self> {
        Self::since(operator, &[&plane.request_log(User::Refit)]).await
    }

    /// Counts the requests in these logs.
    pub async fn since(operator: &mut Running, logs: &[&RequestLog]) -> Result<Self> {
        rest(operator, REST).await?;
        let usage = Usage::of(operator.id())?;
        let (mut reads, mut writes) = (0, 0);
        for log in logs {
            for request in log.requests()? {
                *(if request.is_write() { &mut writes } else { &mut reads }) += 1;
            }
        }
        Ok(Self {
            cpu: Figure::time("CPU time", usage.cpu).following_work(),
            peak: Figure::new("Peak memory", usage.peak_mib, "MiB").following_work(),
            resting: Figure::new("Resting memory", usage.resident_mib, "MiB").following_work(),
            reads: Figure::count("API reads", reads),
            writes: Figure::count("API writes", writes),
        })
    }

    pub fn figures(self) -> Vec<Figure> {
        vec![self.cpu, self.peak, self.resting, self.reads, self.writes]
    }
}

pub fn wall(time: Duration) -> Figure {
    Figure::time("Wall time", time).following_work()
}

pub async fn rest(operator: &mut Running, length: Duration) -> Result<()> {
    operator
        .during(async {
            tokio::time::sleep(length).await;
            Ok(())
        })
        .await
}

pub fn writes_but_leases(log: &RequestLog) -> Result<usize> {
    Ok(log.writes()?.iter().filter(|write| write.resource != "leases").count())
}

/// How long a new API server needs for a run's writes, and how the run compares.
pub fn beside_the_server(writes: usize, alone: Duration, wall: Duration) -> [Figure; 3] {
    [
        Figure::count("Writes of Refit and the stand-ins", writes),
        Figure::time("The API server's time for those alone", alone),
        Figure::new("Wall time over that", wall.div_duration_f64(alone), "x"),
    ]
}
