// Package overload measures messengers that are given more than they can take. It has
// only benchmarks, which `make overload` runs. Under -short their jobs are too small
// to overload anything, and only show that the code runs.
package overload
