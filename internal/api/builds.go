package api

var buildRoutes []route
