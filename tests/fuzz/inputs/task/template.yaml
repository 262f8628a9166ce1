Parameters: {Tag: {Type: String, Default: "1"}}
Resources:
  Task:
    Type: AWS::ECS::TaskDefinition
    Properties:
      Cpu: .25 vCPU
      ContainerDefinitions:
        - {Name: a, Image: !Sub "a:${Tag}", Memory: 64, Environment: [{Name: A, Value: !Ref Tag}]}
