// Package convert reads the manifests of other systems.
//
// Read takes the kinds that mean the same here: Kubernetes' PriorityClass and PodDisruptionBudget, and Anthos' VMRuntime. A
// Converter also takes KubeVirt's VMs, whose storage and networks have to be given Drover's names.
//
// Nothing is dropped in silence. An object records which of its fields have been used, and every other field gets a Note. So a
// field that this package has never heard of is named like any other.
package convert
