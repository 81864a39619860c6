// Package prom exports a messenger's counters to Prometheus. It is a package of
// its own so that only programs which import it link the Prometheus client.
package prom

import (
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/counters"
)

// NewCollector returns a collector that reads m at each scrape, and costs
// nothing between them. A metric is named asyncmsgr_GROUP_COUNTER, after
// [counters.Read], and has the label "messenger" with m's name. To register
// several messengers of one name, tell them apart with
// [prometheus.WrapRegistererWith]. With Config.MeasureTypes there are also
// histograms and errors by type, as asyncmsgr_served_* and asyncmsgr_called_*.
//
// Unregister the collector when m is closed, and a successor of the same name can
// take its place.
func NewCollector(m *msgr.Messenger) prometheus.Collector {
	return typesCollector{newCollector(m, func() []counters.Group { return counters.Read(m) })}
}

// A collector exports the groups that it reads. There is always a first one.
type collector struct {
	messenger *msgr.Messenger
	read      func() []counters.Group
	identity  *prometheus.Desc
}

func newCollector(m *msgr.Messenger, read func() []counters.Group) *collector {
	c := &collector{messenger: m, read: read}
	c.identity = c.metrics(read()[0])[0].Desc()
	return c
}

// Describe sends one metric, by which a registry knows the collector. Which others
// there are depends on the stack and its paths, so a pedantic registry refuses them.
func (c *collector) Describe(descs chan<- *prometheus.Desc) { descs <- c.identity }

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	for _, group := range c.read() {
		for _, metric := range c.metrics(group) {
			metrics <- metric
		}
	}
}

func (c *collector) metrics(group counters.Group) (metrics []prometheus.Metric) {
	labels := prometheus.Labels{"messenger": c.messenger.Name().String()}
	for _, label := range group.Labels {
		if labels[label.Name] = label.Value; !utf8.ValidString(label.Value) {
			labels[label.Name] = strconv.Quote(label.Value) // Replacing the bad bytes could make two the same.
		}
	}
	for _, counter := range group.Counters {
		metrics = append(metrics, newMetric("asyncmsgr_"+group.Name+"_"+counter.Name, labels, counter))
	}
	return metrics
}

func newMetric(name string, labels prometheus.Labels, counter counters.Counter) prometheus.Metric {
	kind, value := prometheus.GaugeValue, float64(counter.Value)
	switch counter.Kind {
	case counters.KindTotal:
		kind, name = prometheus.CounterValue, name+"_total"
	case counters.KindNanoseconds:
		value, name = time.Duration(counter.Value).Seconds(), name+"_seconds"
	case counters.KindLevel:
	}
	desc := prometheus.NewDesc(name, counter.Help, nil, labels)
	metric, err := prometheus.NewConstMetric(desc, kind, value)
	if err != nil {
		return prometheus.NewInvalidMetric(desc, err) // A stack of the user's gave a bad name.
	}
	return metric
}
