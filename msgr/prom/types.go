package prom

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// This file exports what Config.MeasureTypes measures.

var (
	typeLabels  = []string{"messenger", "type"}
	errorLabels = []string{"messenger", "type", "code"}

	servedQueued  = prometheus.NewDesc("asyncmsgr_served_queued_seconds", "How long messages waited for their handler.", typeLabels, nil)
	servedHandler = prometheus.NewDesc("asyncmsgr_served_handler_seconds", "How long handlers ran.", typeLabels, nil)
	servedErrors  = prometheus.NewDesc("asyncmsgr_served_errors_total", "Messages that failed, were refused or were shed.", errorLabels, nil)
	calledLatency = prometheus.NewDesc("asyncmsgr_called_latency_seconds", "How long our calls and streams took.", typeLabels, nil)
	calledErrors  = prometheus.NewDesc("asyncmsgr_called_errors_total", "Calls and streams of ours that failed.", errorLabels, nil)
)

type typesCollector struct{ *collector }

func (c typesCollector) Collect(metrics chan<- prometheus.Metric) {
	c.collector.Collect(metrics)
	stats := c.messenger.Stats()
	name := stats.Name.String()
	collectErrors := func(desc *prometheus.Desc, of msgr.TypeStats) {
		for code, n := range of.Errors {
			metrics <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(n), name, of.Label(), code.String())
		}
	}
	for _, served := range stats.Served {
		metrics <- newHistogram(servedQueued, served.Queued, name, served.Label())
		metrics <- newHistogram(servedHandler, served.Handler, name, served.Label())
		collectErrors(servedErrors, served.TypeStats)
	}
	for _, called := range stats.Called {
		metrics <- newHistogram(calledLatency, called.Latency, name, called.Label())
		collectErrors(calledErrors, called.TypeStats)
	}
}

func newHistogram(desc *prometheus.Desc, h msgr.Histogram, labels ...string) prometheus.Metric {
	upTo, soFar := map[float64]uint64{}, uint64(0)
	for i, n := range h.Buckets[:len(h.Buckets)-1] { // Prometheus adds the one with no bound.
		soFar += n
		// One division rounds once, and so keeps the label short.
		upTo[float64(h.Bound(i))/float64(time.Second)] = soFar
	}
	return prometheus.MustNewConstHistogram(desc, h.Count(), h.Seconds, upTo, labels...)
}
