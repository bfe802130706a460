package plan

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/coordinator/planner"
	"github.com/drover-kvm/drover/coordinator/query"
	"github.com/drover-kvm/drover/pkg/apierror"
	"github.com/drover-kvm/drover/pkg/spelling"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

type rolloutResult struct {
	Like           string       `json:"like"`
	Hosts          []string     `json:"hosts"`
	LostFeatures   []string     `json:"lostFeatures,omitempty"`
	GainedFeatures []string     `json:"gainedFeatures,omitempty"`
	Stranded       []riskResult `json:"stranded"`
	OneWay         []riskResult `json:"oneWay"`
}

type riskResult struct {
	VM     string `json:"vm"`
	Host   string `json:"host"`
	Cause  string `json:"cause"`
	Remedy string `json:"remedy"`
}

// upgradeLike answers drover mobility --upgrade-like.
func (a *app) upgradeLike(ctx context.Context, o *env.Output, files []string, options *mobilityOptions) error {
	switch {
	case options.like == "":
		return env.WrongCallf("--upgrade-like needs the name of the host that has been upgraded, and --selector needs --upgrade-like")
	case len(files)+len(options.without)+len(options.add)+len(options.drop) > 0:
		return env.WrongCallf("--upgrade-like does not go with files of XML, --without, --add or --drop-feature")
	}
	response, err := a.askRollout(ctx, options)
	if apierror.Reason(err) == apierror.NotFound {
		return env.WrongCall(err)
	} else if err != nil {
		return env.ForFlags(err, map[string]string{query.UpgradeLikeField: "--upgrade-like: ", query.UpgradeSelectorField: "--selector: "})
	}
	rollout := response.GetRollout()
	a.noteUnjudged(response)
	if rollout.GetChange() == nil && rollout.GetHosts() != nil {
		a.Notef("note: what %s was before its upgrade is not known, so the other hosts are taken to keep their CPU features", options.like)
	}
	result := rolloutResultOf(options.like, rollout)
	if o.Structured() {
		return env.WriteResult(a.Env, o, result)
	}
	a.writeRollout(result)
	return nil
}

func (a *app) askRollout(ctx context.Context, options *mobilityOptions) (*droverv1.WhatIfResponse, error) {
	request := &droverv1.WhatIfRequest{UpgradeLike: options.like, UpgradeSelector: options.selector}
	response, err := whatIfQuery.Ask(ctx, a.Env, options.Planning, request)
	if err == nil && response.GetRollout() == nil {
		return nil, errors.New("the leader is too old for --upgrade-like; upgrade it, or give --from with the output of drover get all -o yaml")
	}
	return response, err
}

func rolloutResultOf(like string, rollout *droverv1.Rollout) rolloutResult {
	result := rolloutResult{
		Like: like, Hosts: orEmpty(rollout.GetHosts()), Stranded: []riskResult{}, OneWay: []riskResult{},
		LostFeatures: rollout.GetChange().GetLostFeatures(), GainedFeatures: rollout.GetChange().GetGainedFeatures(),
	}
	for _, risk := range rollout.GetRisks() {
		row := riskResult{risk.GetVm(), risk.GetHost(), risk.GetCause(), risk.GetRemedy()}
		if risk.GetEffect() == planner.RolloutStrands {
			result.Stranded = append(result.Stranded, row)
		} else {
			result.OneWay = append(result.OneWay, row)
		}
	}
	return result
}

func (a *app) writeRollout(result rolloutResult) {
	if len(result.Hosts) == 0 {
		a.Printf("No other host would change, as they have the software of %s already.", result.Like)
		return
	}
	changes := []string{fmt.Sprintf("%s would get the software of %s", spelling.Some(env.InOrder(result.Hosts), env.ShownHosts), result.Like)}
	if result.LostFeatures != nil {
		changes = append(changes, "lose "+spelling.List(result.LostFeatures, "and"))
	}
	if result.GainedFeatures != nil {
		changes = append(changes, "gain "+spelling.Some(result.GainedFeatures, env.ShownHosts))
	}
	a.Printf("%s.", strings.Join(changes, ", and "))
	if len(result.Stranded)+len(result.OneWay) == 0 {
		a.Printf("No guest would be stranded or one-way.")
	}
	write := func(risks []riskResult, effect string) {
		for _, risk := range risks {
			fmt.Fprintln(a.Stdout)
			a.Printf("%s on %s would be %s.", risk.VM, risk.Host, effect)
			a.Printf("  Cause:  %s", risk.Cause)
			a.Printf("  Remedy: %s", risk.Remedy)
		}
	}
	write(result.Stranded, "stranded")
	write(result.OneWay, "one-way")
}
