"""The central loop: paths for every QP that agents offer, so that the busiest link is light."""

PLAN_LIFETIME_S = 10
