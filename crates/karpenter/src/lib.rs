//! Karpenter's node classes and claims on Azure.
