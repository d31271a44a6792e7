//! Pools that Azure Service Operator manages.
