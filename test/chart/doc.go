// Package chart tests the Helm chart with the real Helm and kube-apiserver, and runs its pods' commands with no kubelet.
package chart
