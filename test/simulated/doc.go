// Package simulated tests real replicas and PostgreSQL with nodes that speak the cluster's protocol, and run no machine.
package simulated
