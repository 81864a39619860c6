// Package results keeps measurements and reasons about them: it saves and loads
// them, takes medians over rounds, pairs them for ratios, and tells a change from
// noise. It measures nothing and draws nothing.
package results
